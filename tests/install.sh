#!/usr/bin/env bash
# Checks that `cargo install` from the output of `cargo package` gives a binary that does the main
# job outside the checkout. It is a debug build in the checkout's target folder, so that only this
# crate is compiled again.
set -euo pipefail

cd "$(dirname "$0")/.."
repository=$PWD
target=$(realpath "${CARGO_TARGET_DIR:-target}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cargo build --quiet --locked
cp "$target/debug/volfilter" "$scratch/built"
cargo package --quiet --locked --no-verify --allow-dirty
version=$("$scratch/built" --version | cut -d ' ' -f 2)
tar -xzf "$target/package/volfilter-$version.crate" -C "$scratch"

cd "$scratch"
cargo install --quiet --locked --debug --path "volfilter-$version" --root . --target-dir "$target"
rm -r "volfilter-$version"

cp "$repository/testdata/sample.tif" in.tif
./built median --size 7 --device cpu in.tif expected.tif
devices=(auto)
[[ $(bin/volfilter devices) == *opencl:0* ]] && devices+=(opencl)
for device in "${devices[@]}"; do
    bin/volfilter median --size 7 --device "$device" in.tif "$device.tif"
    cmp expected.tif "$device.tif"
done
echo "The installed package filters the sample on: ${devices[*]}"
