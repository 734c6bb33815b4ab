# shellcheck shell=sh disable=SC2154,SC2034,SC1091
# Sets up the job in $1 and runs it, as the leader of the job's session. With "shell" as $2, opens a shell in it.
job=$1
root=${job%/jobs/*} shared=$job/spec/shared owner=''
. "$job/spec/settings"
. "$shared/settings"

host_folder() { [ -e "$1" ] || mkdir -p "$1" 2>/dev/null || as_root mkdir -p "$1" 2>/dev/null; }

# The watcher gives its reason before it looks for us, so a stop is never missed.
obey_stop() { if [ -e "$job/stop" ] || [ -e "$job/reason" ]; then exit 1; fi; }

begin() {
  obey_stop
  put "$job/running" "$(date +%s)" || exit
  [ ! -d "$job/unready" ] || ! lives "$job/watcher" || kill -USR1 "${identity%% *}"
}

if [ "$2" = shell ]; then
  if [ -n "$image" ]; then container_shell; else enter_process "${SHELL:-/bin/sh}" -i; fi
  exit
fi
identify $$ && put "$job/group" "$identity" || exit
obey_stop
if [ -n "$image" ]; then run_container; else run_process; fi
