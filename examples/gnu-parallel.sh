#!/usr/bin/env bash
# Filters one volume in shards with GNU parallel, then merges them. Run it again to resume.
#
#   gnu-parallel.sh SHARDS INPUT OUTPUT FILTER [OPTION...]
#   gnu-parallel.sh 16 in.tif out.tif median --size 7
#
# One volfilter already uses every core, so this is for several machines that share the files:
#   PARALLEL='--sshlogin node1,node2 --workdir .' gnu-parallel.sh ...
set -euo pipefail

if (($# < 4)); then
    echo "usage: $0 SHARDS INPUT OUTPUT FILTER [OPTION...]" >&2
    exit 2
fi
shards=$1 input=$2 output=$3
shift 3

seq 0 $((shards - 1)) |
    parallel --jobs 1 --quote volfilter "$@" --skip-existing --shard "{}/$shards" -- "$input" "$output"

# A folder of slices needs no merge, but a Zarr store does.
[[ $output == */ && $output != *.zarr/ ]] || volfilter merge --skip-existing -- "$output"
