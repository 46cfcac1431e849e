#!/usr/bin/env bash
# Checks that a build for another system writes the same files as the one for this machine, and ends
# with the same statuses. `.ci/release` calls it:
#
#   tests/system/other_system.sh /path/to/volfilter wine /path/to/volfilter.exe
set -euo pipefail

sample=$(realpath "$(dirname "$0")/../../testdata/sample.tif")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export VOLFILTER_DEVICE=cpu

v() { "${program[@]}" --quiet "$@"; }

refused() {
    local status=0
    v "$@" 2>/dev/null || status=$?
    [[ $status == 1 ]] || { echo "status $status, and not 1: $*" && return 1; }
}

formats() {
    for name in a.tif a.ome.tif a.nii a.nii.gz a.hdr a.mrc a.zarr 'größe µ.tif'; do
        v median --size 5 in.tif "$name"
        v max "$name" "from $name.raw"
    done
    for method in lzw deflate zstd; do
        v median --compress $method in.tif $method.tif
        v max $method.tif $method.raw
    done
    # So small a budget takes bands of rows, and for these ends scratch files.
    v median --size 5 --memory 300K --border wrap a.nii.gz bands.nii.gz
    v median --size 5 --memory 300K --compress lzw deflate.tif bands.tif
    v run 'tophat --shape ball --radius 4 | threshold --above otsu' in.tif mask.tif
}

folders() {
    v median in.tif slices/
    v median slices from-slices.tif
    mkdir -p study/one
    cp a.nii a.mrc study/one
    v min --recursive --out-dir batch study
    for share in 0 1; do v median --shard $share/2 in.tif shared.tif; done
    v merge shared.tif
}

# A file that Linux's shell has opened is not a whole file to Wine, so there Windows' shell opens it.
redirected() {
    if [[ ${program[0]} == wine ]]; then
        wine cmd /c "$(winepath -w "${program[1]}") --quiet median - - <$1 >$2"
    else
        v median - - <"$1" >"$2"
    fi
}

pipes() {
    for name in a.tif a.nii.gz a.mrc; do
        # shellcheck disable=SC2002
        cat $name | v median - - | cat >"piped-$name"
        redirected $name "redirected-$name"
    done
    v median --format raw in.tif - | v threshold --above otsu --raw 96,80,32:u16 - spooled.tif
}

replacing() {
    for name in old.tif old.hdr old.zarr old/; do
        v min in.tif $name
        refused max in.tif $name
        v max --force --sync --z-range 0:9 in.tif $name
        refused min --force $name "./$name"
    done
    ln in.tif linked.tif
    refused min --force in.tif linked.tif
    head -c 9999 a.nii.gz >cut.nii.gz
    refused min --force cut.nii.gz old.tif
}

run_in() {
    mkdir "$scratch/$1" && cd "$scratch/$1"
    cp "$sample" in.tif
    for part in formats folders pipes replacing; do
        $part
        echo "$1: $part"
    done
}

program=("$1")
run_in here
program=("${@:2}")
run_in there
diff -r "$scratch"/{here,there}
echo "Both wrote the same $(find . -type f | wc -l) files."
