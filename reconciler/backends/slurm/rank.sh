#!/bin/sh
# One rank, inside the container if there is one. Called as: FOLDER
job=$1 rank=$SLURM_PROCID
exec </dev/null >>"$job/log.$rank" 2>&1
: >"$job/began.$rank"
master_decides='' told_to_stop=''
# shellcheck disable=SC1091
. "$job/input/job.sh"

trap told_to_stop=yes TERM
(
    export DSTACK_NODE_RANK="$rank"
    run
)
status=$?

# The first rank to fail decides the job's exit code, and its failure has srun end the others.
if [ "$status" -ne 0 ]; then
    [ "$told_to_stop" ] || ln -s "$status" "$job/decided" 2>/dev/null
elif [ "$master_decides" ] && [ "$rank" -eq 0 ]; then
    ln -s 0 "$job/decided" 2>/dev/null && exit 1
fi
exit "$status"
