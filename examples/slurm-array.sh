#!/usr/bin/env bash
# Submits a Slurm job array with a task for each shard, and a merge that waits for all of them.
#
#   slurm-array.sh SHARDS INPUT OUTPUT FILTER [OPTION...]
#   slurm-array.sh 16 in.tif out.tif median --size 7
#   slurm-array.sh 64 in.ome.zarr out.ome.zarr median --size 7
#
# In place of FILTER, `freeze CHAIN` first submits a job that measures the chain's levels, and saves
# them in OUTPUT.frozen.json. Each task then reads only its own share of the input. That job
# gets the options too, so leave out those that `--freeze` refuses, such as `--crop` and `--report`:
#   slurm-array.sh 64 in.ome.zarr mask.ome.zarr freeze 'median | threshold --above otsu'
#
# If a task fails or is killed, the merge is dropped. Run the same command again: finished shards
# are kept. Ask for resources in TASK_OPTIONS and MERGE_OPTIONS:
#   TASK_OPTIONS='--partition=gpu --gpus=1 --cpus-per-task=8 --mem=8G' slurm-array.sh ...
set -euo pipefail

if (($# < 4)); then
    echo "usage: $0 SHARDS INPUT OUTPUT FILTER [OPTION...]" >&2
    exit 2
fi
shards=$1 input=$2 output=$3
shift 3
read -ra task_options <<<"${TASK_OPTIONS:-}"
read -ra merge_options <<<"${MERGE_OPTIONS:-}"

if [[ $1 == freeze ]]; then
    spec=${output%/}.frozen.json
    freeze=$(sbatch --parsable --job-name=volfilter-freeze "${task_options[@]}" \
        /dev/stdin "${@:2}" --freeze "$spec" -- "$input" <<'FREEZE'
#!/bin/sh
exec volfilter run --force "$@"
FREEZE
    )
    echo "freeze ${freeze%%;*}"
    task_options+=(--dependency="afterok:${freeze%%;*}" --kill-on-invalid-dep=yes)
    set -- run --spec "$spec" "${@:3}"
fi

array=$(sbatch --parsable --job-name=volfilter --array="0-$((shards - 1))" "${task_options[@]}" \
    /dev/stdin "$shards" "$input" "$output" "$@" <<'TASK'
#!/bin/sh
shards=$1 input=$2 output=$3
shift 3
exec volfilter "$@" --verbose --skip-existing --shard "$SLURM_ARRAY_TASK_ID/$shards" -- "$input" "$output"
TASK
)
array=${array%%;*}
echo "array $array"

# A folder of slices needs no merge, but a Zarr store does.
[[ $output == */ && $output != *.zarr/ ]] && exit

merge=$(sbatch --parsable --job-name=volfilter-merge --dependency="afterok:$array" \
    --kill-on-invalid-dep=yes "${merge_options[@]}" /dev/stdin "$output" <<'MERGE'
#!/bin/sh
exec volfilter merge --verbose --skip-existing -- "$1"
MERGE
)
echo "merge ${merge%%;*}"
