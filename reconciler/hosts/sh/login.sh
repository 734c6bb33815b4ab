# shellcheck shell=sh disable=SC2154,SC2016
# What a login adds on this host. A command that comes over SSH gets none of it, yet conda, CUDA, modules and proxies
# are set up there. The profile runs apart from the job, so it can neither hang it nor write in its log.

# Runs a command with only the variables that every login has.
with_bare_env() {
  for name in HOME PATH LD_LIBRARY_PATH USER LOGNAME SHELL LANG LC_ALL LC_CTYPE TZ TMPDIR TERM XDG_RUNTIME_DIR; do
    eval "[ -z \"\${$name+set}\" ] || set -- \"$name=\$$name\" \"\$@\""
  done
  exec env -i "$@"
}

# Leaves `login`, `path` and `functions` in the secret folder. A local job has what its user's shell had already.
read_login() {
  [ -n "$SSH_CONNECTION" ] || return 0
  folder=$job/spec/secret
  # A machine that is a container has left its image's variables, and a container reads no profile.
  if [ -r /var/lib/reconciler-boot/environment ]; then cp /var/lib/reconciler-boot/environment "$folder/login" && return; fi
  have bash || return 0
  bounded 30 with_bare_env /bin/sh -c '
    [ ! -r /etc/environment ] || { set -a && (. /etc/environment) && . /etc/environment; }
    exec "$@"' sh "$(command -v bash)" -l -i -c '. "$0"' "$job/spec/save_login.sh" >/dev/null
  [ -e "$folder/path" ] || say_in_log "the login's profile does not return, so the job runs without it"
}

# The system's own folders keep their places, as /etc/profile may put them in another order.
add_login_path() {
  get "$job/spec/secret/path" || return 0
  rest=$line: added=''
  while [ -n "$rest" ]; do
    entry=${rest%%:*} rest=${rest#*:}
    case $entry in '' | /bin | /sbin | /usr/bin | /usr/sbin | /usr/local/bin | /usr/local/sbin | */games) continue ;; esac
    case :$added$PATH: in *":$entry:"*) ;; *) added=$added$entry: ;; esac
  done
  PATH=$added$PATH
}
