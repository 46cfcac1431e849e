#!/usr/bin/env bash
# Runs examples/slurm-array.sh on a private one-node Slurm, kills a task, and runs it again.
# It does so for a TIFF, and with frozen levels for a Zarr store.
#
#   tests/system/slurm.sh [VOLFILTER]       default: target/debug/volfilter
#
# Needs root, and Debian's slurmctld, slurmd, slurm-client and munge. The daemons listen on
# 127.0.0.1 only and keep everything in a temporary folder; both are gone afterwards.
set -euo pipefail

repository=$(cd "$(dirname "$0")/../.." && pwd)
binary=$(realpath "${1:-$repository/target/debug/volfilter}")
scratch=$(mktemp -d)
daemons=()
export SLURM_CONF=$scratch/slurm.conf

clean_up() {
    local status=$?
    ((status == 0)) || tail -n 20 "$scratch"/*.log "$scratch"/*.out >&2 || true
    timeout 5 scancel --user="$(id -un)" 2>/dev/null || true
    rm -f "$scratch/hold"
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    cd / && rm -rf "$scratch"
}
trap clean_up EXIT

wait_until() {
    for _ in $(seq 300); do
        "$@" && return
        sleep 0.2
    done
    echo "gave up waiting for: $*" >&2
    return 1
}
queue_is_empty() { [[ -z $(squeue --noheader) ]]; }
node_is_idle() { [[ $(sinfo --noheader --format=%T 2>/dev/null) == idle ]]; }

cd "$scratch"
chmod 755 .
mkdir state spool bin
port=$((20000 + $$ % 10000))
cat >slurm.conf <<END
ClusterName=trial
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$scratch/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=localhost Default=YES
END

# Slurm binds to the address of the host's name, so the daemons are given the name `localhost`.
start() {
    unshare --uts sh -c 'hostname localhost && exec "$@"' sh "$@" >"$1.log" 2>&1 &
    daemons+=($!)
}
mungekey --create --keyfile=munge.key
start munged --foreground --key-file="$scratch/munge.key" --socket="$scratch/munge.socket" \
    --pid-file="$scratch/munge.pid" --seed-file="$scratch/munge.seed"
wait_until test -S munge.socket
start slurmctld -D
start slurmd -D
wait_until node_is_idle

# While `hold` exists, shard 2 stays alive, so that the kill cannot come too late.
cat >bin/volfilter <<END
#!/bin/sh
while [ "\${SLURM_ARRAY_TASK_ID:-}" = 2 ] && [ -e "$scratch/hold" ]; do touch held; sleep 0.1; done
exec "$binary" "\$@"
END
chmod +x bin/volfilter
export PATH=$scratch/bin:$PATH VOLFILTER_DEVICE=cpu
sample=$repository/testdata/sample.tif
submit() {
    "$repository/examples/slurm-array.sh" 4 "$sample" "$@" | awk '$1 == "array" { print $2 }'
}

# OUTPUT run|freeze CHAIN [OPTION...]
kill_and_resume() {
    local output=$1 array
    shift
    touch hold
    array=$(submit "$output" "$@")
    wait_until test -e held
    scancel "${array}_2"
    wait_until queue_is_empty
    [[ $(find . -name '*.part-*' | wc -l) == 3 ]]
    if volfilter info "$output" &>/dev/null; then
        echo "$output opens, though a shard is missing" >&2
        return 1
    fi

    rm hold held
    array=$(submit "$output" "$@")
    wait_until queue_is_empty
    [[ $(cat "slurm-${array}"_*.out | grep -c skipped) == 3 ]]
    if grep otsu slurm-*_*.out; then
        echo "a shard measured a level" >&2
        return 1
    fi
    volfilter run "${@:2}" --quiet "$sample" "single $output"
    diff --recursive "$output" "single $output"
    echo "Slurm: a killed task was run again, and $output equals a single run"
}

kill_and_resume 'out put.tif' run 'outliers --threshold 500 | median --size 5' --compress deflate
kill_and_resume out.ome.zarr/ freeze 'median | threshold --above otsu' --chunks 32,32,8 --levels 3
