# shellcheck shell=sh disable=SC2154,SC2034
# Keeps a gateway's HAProxy running, counted and supplied with tunnels and certificates while no pass runs.

start_supervisor() {
  lives supervisor || session detach sh "$folder/gateway.sh" "$folder" supervise </dev/null >/dev/null 2>&1
}

# HAProxy appends, so the file can be emptied under it.
trim_log() { [ "$(wc -c <log)" -lt 4194304 ] || { tail -c 1048576 log >log.old; true >log; }; }

# The pause doubles, up to half a minute, while HAProxy does not last for ten seconds.
restart() {
  [ "$now" -ge $((started + pause)) ] || return 0
  if [ "$now" -gt $((started + pause + 10)) ]; then pause=0; else pause=$((pause < 15 ? 2 * pause + 1 : 30)); fi
  started=$now sampled=0
  # Certificates that came since the last load may be the cause.
  start_proxy || { put down "$cause"; lay "$set"; }
}

look_after() {
  now=$(steady_clock)
  mend
  lives master || restart
  if [ "$now" -ge $((sampled + 5)) ]; then
    sampled=$now
    sample
    run_sides tend
    trim_log
    # The idle timer of an earlier release knows nothing of gateways, but does know this.
    note_activity
  elif [ -e awaited ]; then
    run_sides tend
  fi
  obey_reload
}

is_due() { ! lives master || ! is_laid || [ -e reload ] || [ -e awaited ] || [ "$(steady_clock)" -ge $((sampled + 5)) ]; }

supervise() {
  trap : URG
  trap 'kill $! 2>/dev/null; wait; exit 0' TERM
  lock || exit
  if ! find_current || { lives supervisor && [ "$identity" != "$me" ]; }; then unlock && exit 0; fi
  # A boot gives it next to no variables.
  # shellcheck disable=SC1090
  . "./$set/environment"
  put supervisor "$me"
  unlock
  first=$set started=-99 pause=0 sampled=-99
  while get supervisor && [ "$line" = "$me" ] && find_current; do
    # A new configuration may have brought a new script.
    [ "$set" = "$first" ] || exec sh "$folder/gateway.sh" "$folder" supervise
    if is_due && lock; then
      ! find_current || look_after
      unlock
    fi
    get master && master=$line
    sleep 1 &
    wait $! || kill $! 2>/dev/null
  done
  # With its folder deleted, no pass could reach this HAProxy or use its ports.
  [ -e gateway.sh ] || end_proxy 5
}
