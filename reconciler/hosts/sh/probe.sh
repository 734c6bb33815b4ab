# shellcheck shell=sh disable=SC2154
# Runs probe number $2 of the job in $1 until the job ends. The job is ready while its `unready` folder is empty.
# Requests may hold secrets, so each client reads its own from a file.
job=$1 flag=$1/unready/$2
cd "$job/spec/secret/probes/$2" || exit
# shellcheck disable=SC1091
. ./settings

# Whether the container listens on its own port, $published. In an image with no `cat`, all we can do
# is let its network settle, so that the proxy hangs up promptly.
listens() {
  container_runs || return 1
  sockets=$(bounded 10 with_host_env "$engine" exec "$container" cat /proc/net/tcp /proc/net/tcp6)
  case $sockets in
    *local_address*) printf '%s\n' "$sockets" | grep -Eq ":$(printf %04X "$published") 0+:0000 0A " ;;
    *) sleep 2 ;;
  esac
}

# An engine's proxy accepts for a published port that nobody listens on, and hangs up only later.
connects() {
  if [ -n "$published" ] && [ -e "$flag" ]; then listens || return 1; fi
  if have python3; then
    python3 -I "$job/spec/probe.py" tcp "$address" "$port" "$published"
  elif have bash; then
    # shellcheck disable=SC2016
    bash -c 'exec 3<>"/dev/tcp/$0/$1" && { [ -z "$2" ] || read -rn1 -t2 <&3 || [ $SECONDS -ge 2 ]; }' "$address" "$port" "$published"
  elif have nc; then
    nc -w 2 "$address" "$port" </dev/null
  else
    put "$job/trouble" "checking the port needs python3, bash or nc on the host" && false
  fi
}

answers() {
  if have curl; then
    case $(curl -q -K curl) in 2??) ;; *) false ;; esac
  elif have python3; then
    python3 -I "$job/spec/probe.py" http
  elif wget --version; then
    wget --config=wget --max-redirect=0 -i url -O /dev/null
  else
    put "$job/trouble" "probes need curl, python3 or GNU wget on the host" && false
  fi
}

going() { [ -d "$job" ] && [ ! -e "$job/outcome" ] && lives "$job/watcher"; }

passes=0
while going; do
  pause=$interval
  if $check; then
    [ $((passes += 1)) -lt "$ready_after" ] || rm -f "$flag"
    [ -e "$flag" ] || [ -z "$until_ready" ] || exit 0
  else
    # Until the first answer, look often: that is when someone is waiting.
    passes=0 pause=${settled:-1}
    : >"$flag"
  fi
  [ -e "$flag" ] || settled=$interval
  while [ $((pause -= 1)) -ge 0 ] && going; do sleep 1; done
done
