# shellcheck shell=sh disable=SC2154,SC2119,SC2120
# Writing down what happens to a job. The shutdown timer, which travels in a cloud's small user data, only reads it.

# The first writer wins. A hard link appears whole or not at all, on NFS too.
put_once() {
  draft "$@" && with_room ln "$1.$$" "$1" 2>/dev/null
  set -- "$1" $?
  rm -f "$1.$$"
  return "$2"
}

# Prints this moment as "DATE $1" and, on a second line, "STEADY BOOT".
stamp() { printf '%s\n%s' "$(date +%s)${1:+ $1}" "$(steady_clock) $boot"; }

# The idle timer counts from here.
note_activity() { [ ! -e "$root/idle-limit" ] || put "$root/active" "$(stamp)"; }
