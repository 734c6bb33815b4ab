# shellcheck shell=sh disable=SC2154,SC2034,SC1091
# Becomes the supervisor of the standby in $1, whose turn has come, unless the machine is in no state to run it.
job=$1
root=${job%/jobs/*} upload=$job/standby

# With $2, it only scans in place of the first release's supervisor, once the job in that folder has ended.
if [ -n "$2" ]; then
  identify $$ && put "$2/scanner" "$identity" || exit
  exec >/dev/null 2>&1
  while [ -e "$2/claim" ] && [ ! -s "$2/verdict" ] && [ ! -e "$2/collected" ]; do sleep 1; done
  scan
  exit
fi

say() { printf '%s %s\n' "$1" "$2"; }

give_up() {
  leave_unstarted "$1"
  [ ! -L "$job/upload.$$" ] || rm -f "$job/upload.$$"
  exit
}

# The job gets the environment of the call that lined it up, as a job that is started gets that of its own.
[ -f "$upload/secret/session" ] || exit
command . "$upload/secret/session"
. "$upload/settings"
cd / || exit

# The name by which other deployments know a job that is about to be claimed.
[ -z "$gpus" ] || ln -s standby "$job/upload.$$"
fault=$(find_fault)
[ -z "$fault" ] || give_up "$fault"
# shellcheck disable=SC2086
! { IFS=, && set -- $gpus && unset IFS && is_held_elsewhere "$@"; } || give_up "$said"
if is_closing || { [ -d /run/systemd/system ] && going_down; }; then give_up "the machine is shutting down"; fi

with_orphans exec sh "$upload/supervise.sh" "$job" "$upload"
