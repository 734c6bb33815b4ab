# shellcheck shell=sh disable=SC2154,SC2030,SC2031
# The calls that start a job, and that line one up.

# Refuses a job that has claimed nothing.
take_back() {
  rm -rf "$job/upload.$$"
  { rmdir "$job" && renew_index; } 2>/dev/null
  cat >/dev/null
  refuse "$1"
}

# $said is why the job's files could not be written.
turn_away() {
  cause=$(printf '%s\n' "$said" | grep -Eo 'No space left on device|[Dd]is[ck] quota exceeded|Quota exceeded|Read-only file system')
  [ -n "$cause" ] || { printf '%s\n' "$said" >&2 && exit 1; }
  say no_room 1
  take_back "the host's disk cannot take the job: ${cause%%[!a-zA-Z -]*}"
}

unpack() {
  make_job_folder && rm -rf "$job/upload.$$" && (umask 077 && mkdir -p "$upload") &&
    tar -xmpof - -C "$upload" && [ -e "$upload/complete" ]
}

# Reads the job as a tar into $upload, or refuses it. The arguments are its serial and its GPUs.
receive() {
  serial=$1 && shift
  trap 'rm -rf "$job/upload.$$"' EXIT
  trap 'exit 1' HUP PIPE TERM
  said=$(export LC_ALL=C && unpack 2>&1) || turn_away
  fill_reserve
  # A claim is for good, so it is not made unless the job's result will fit.
  has_room "$upload" || turn_away
  # A piece from before a power cut may never have reached the disk.
  share_pieces "$root/pieces/$boot" "$upload/shared/files" || take_back "the host lacks some of the job's code"
  ! is_held_elsewhere "$@" || take_back "$said"
  said=$(export LC_ALL=C && note_serial "$serial" 2>&1) || turn_away
  find_prctl
}

# Only its supervisor may claim a job, so a start cut off anywhere has either no effect or all.
# The arguments are its id and those of `receive`.
start() {
  id=$1 job=$root/jobs/$1 && shift
  reclaim_if_known
  if [ -e "$job/claim" ]; then
    cat >/dev/null
  else
    upload=$job/upload.$$
    receive "$@"
    trap - EXIT
    # The supervisor closes its output once the claim is settled.
    (cd / && with_orphans 'session detach' sh "$upload/supervise.sh" "$job" "$upload" 2>&1 </dev/null) | cat >&2
    [ -e "$job/claim" ] || reclaim || exit 1
  fi
  report "$id"
}

# One rename makes it a standby. That fails if it is one already.
register() {
  umask 077
  write "$upload/order" "$boot$order" && write "$upload/secret/session" "$call" &&
    { mv "$upload" "$job/" || [ -d "$job/standby" ] || [ -e "$job/claim" ]; }
}

# The first release's supervisor does not scan as its job ends. Its jobs are those with no starter.
follow_old_jobs() {
  for other in $order; do
    ahead=$root/jobs/$other
    { [ -d "$ahead/spec" ] && [ ! -e "$ahead/spec/starter.sh" ]; } || continue
    [ -s "$ahead/verdict" ] || lives "$ahead/scanner" ||
      (cd / && session detach sh "$job/standby/starter.sh" "$job" "$ahead" 2>&1 </dev/null) | cat >&2
  done
}

# The arguments are its id, the jobs that it waits for, what its starter has to know, and those of `receive`.
line_up() {
  id=$1 job=$root/jobs/$1 order=$2 checks=$3 && shift 3
  is_standby || reclaim_if_known
  if [ -d "$job/standby" ] || [ -e "$job/claim" ]; then
    cat >/dev/null
  else
    upload=$job/upload.$$/standby
    receive "$@"
    call=$(export -p && echo "umask $(umask); prctl=$prctl" && printf %s "$checks")
    said=$(export LC_ALL=C && register 2>&1) || turn_away
    rm -rf "$job/upload.$$"
  fi
  # Either may have come during the upload.
  if has_tombstone "$job"; then discard_files; elif [ -d "$job/spec" ]; then rm -rf "$job/standby"; fi
  ! is_standby || { follow_old_jobs; scan; }
  report "$id"
}
