#!/usr/bin/env bash
# Checks that `cargo install` from the output of `cargo package` gives a binary that does the main
# job outside the checkout. Run it after `cargo test`: it compares with that binary, and reuses the
# dependencies in the target folder, so that only this crate is compiled again, unoptimised.
set -euo pipefail

cd "$(dirname "$0")/../.."
repository=$PWD
target=$(realpath "${CARGO_TARGET_DIR:-target}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cp "$target/debug/volfilter" "$scratch/built"
cargo package --quiet --locked --no-verify --allow-dirty
version=$("$scratch/built" --version | cut -d ' ' -f 2)
tar -xzf "$target/package/volfilter-$version.crate" -C "$scratch"

cd "$scratch"
status=0
cargo install --locked --debug --path "volfilter-$version" --root . --target-dir "$target" \
    --config profile.dev.package.volfilter.opt-level=0 || status=$?
# Cargo has put the unoptimised binary in the place of the tested one.
rm -f "$target/debug/volfilter" && cp built "$target/debug/volfilter"
((status == 0))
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
