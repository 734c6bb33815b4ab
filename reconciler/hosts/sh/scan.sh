# shellcheck shell=sh disable=SC2154,SC2030,SC2031
# Starts the standbys whose turn has come. No process waits for one: whoever lines it up scans afterwards, and so does
# whoever writes a verdict, so of the two at least one sees the other. A job of the first release does not scan, so
# there `follow_old_jobs` leaves a process that does.
# A standby is the folder `standby` in its job's. There, `order` holds the boot in which it was lined up, and then a
# line of "needs ID" or "after ID" for each job that it waits for.

is_standby() { [ -d "$job/standby" ] && [ ! -e "$job/claim" ]; }

# It gets no tombstone, so those behind it stay too, until a pass withdraws them.
leave_unstarted() { put_or_touch "$job/standby/unstarted" "$1" 2>/dev/null; }

# Sets $result to "ENDING CODE MESSAGE". Fails if job $1 has not ended, or has not come here yet.
find_result() {
  if get "$root/jobs/$1/verdict"; then result=${line#* }; else result=never-started && has_tombstone "$root/jobs/$1"; fi
}

# Sets $turn to due, unmet or interrupted. Fails if the standby has to wait.
find_turn() {
  turn=due
  read -r of_boot && [ "$of_boot" = "$boot" ] || return
  while read -r relation other; do
    find_result "$other" || result=none
    case $relation:$result in
      needs:interrupted* | after:interrupted*) turn=interrupted && return ;;
      after:none) return 1 ;;
      needs:none) turn='' ;;
      after:* | 'needs:exited 0') ;;
      *) turn=unmet && return ;;
    esac
  done
  [ -n "$turn" ]
} <"$job/standby/order"

# Each has a session and an environment of its own. Its output closes once the claim is settled.
run_starters() {
  if have setsid; then detach='setsid setsid'; else detach='session detach'; fi
  for id; do $detach env -i "PATH=$PATH" sh "$root/jobs/$id/standby/starter.sh" "$root/jobs/$id"; done 2>&1 </dev/null
}

# Succeeds if a standby got a tombstone meanwhile, which may free the next.
scan_once() {
  due='' freed=''
  for entry in "$root"/open/*; do
    job=$root/jobs/${entry##*/}
    { is_standby && [ ! -e "$job/standby/unstarted" ] && find_turn; } || continue
    case $turn in
      unmet) ! withdraw_standby || freed=yes ;;
      interrupted) leave_unstarted "a job ahead of it was interrupted by a shutdown" ;;
      # This only spares a second starter its work. The claim decides.
      due) lives "$job/starter" || { due="$due ${job##*/}" && identify $$ && echo "$identity" >"$job/starter"; } ;;
    esac
  done
  # shellcheck disable=SC2086
  [ -z "$due" ] || : "$(run_starters $due)"
  for id in $due; do ! has_tombstone "$root/jobs/$id" || freed=yes; done
  [ -n "$freed" ]
}

scan() (while scan_once; do :; done) >/dev/null 2>&1

# It comes after the scan, so that the next job does not wait. Its output closes once it has said who it is.
start_packing() {
  [ ! -f "$job/spec/outputs.sh" ] || (cd / && session detach sh "$job/spec/outputs.sh" "$job" pack 2>&1 </dev/null) | cat >/dev/null
}
