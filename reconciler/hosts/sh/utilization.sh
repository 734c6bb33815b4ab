# shellcheck shell=sh disable=SC2154
# The watcher's check that a job keeps its GPUs busy.

# $quiet holds "ID SINCE NUMBER" for each GPU below the minimum. One that cannot be read is taken to be busy.
check_utilization() {
  [ "$now" -ge "${next_sample:=0}" ] || return 0
  next_sample=$((now + window / 60))
  quiet=$({ printf '%s\n' "$quiet" | sed 's/^/was /' && gpu_figures 20; } | awk -v gpus=",$gpus," -v least="$least" -v now="$now" '
    $1 == "was" { since[$2] = $3; next }
    index(gpus, "," $1 ",") && $3 ~ /^[0-9.]+$/ && $3 + 0 < least { print $1, ($1 in since ? since[$1] : now), $2 }')
  idle=$(printf '%s\n' "$quiet" | awk -v before=$((now - window)) 'NF && $2 < before { print $3; exit }')
  [ -z "$idle" ] || end_job low-utilization "GPU $idle stayed below $least% for ${window}s"
}
