# shellcheck shell=sh disable=SC2154
# A job without an image: a process on the host.

check_user() {
  case ${user%%:*} in
    '' | "$(id -u)" | "$(id -un)") ;;
    *) fail setup-failed "without an image the job runs as $(id -un), not $user; give it an image or remove \`user\`" ;;
  esac
}

find_nvcc() {
  have nvcc && return
  [ -x /usr/local/cuda/bin/nvcc ] || fail setup-failed "this host has no nvcc; install the CUDA toolkit or give the job an image"
}

is_wanted_python() { [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$python" ]; }

make_venv() {
  problem="there is no python$python on PATH"
  for candidate in "python$python" python3 "$HOME/.pyenv/versions/$python".*/bin/python; do
    is_wanted_python "$candidate" || continue
    problem=$(with_host_env "$candidate" -m venv --clear "$job/venv" 2>&1) && return
  done
  for uv in uv "$HOME/.local/bin/uv"; do
    have "$uv" || continue
    rm -rf "$job/venv"
    problem=$(with_host_env "$uv" venv -q --no-project --seed --python "$python" "$job/venv" 2>&1) && return
  done
  fail setup-failed "no Python $python environment could be made; install that Python or uv, or give the job an image: $problem"
}

# With no mount namespace to use, the host's folder $1 appears at $2 through a link. $3 says if it is optional.
link_folder() {
  if host_folder "$1"; then
    [ "$(cd "$2" 2>/dev/null && pwd -P)" != "$(cd "$1" && pwd -P)" ] || return 0
    if [ ! -e "$2" ] && [ ! -L "$2" ] && host_folder "${2%/*}/"; then
      { ln -s "$1" "$2" || as_root ln -s "$1" "$2"; } 2>/dev/null && return
    fi
  fi
  [ -n "$3" ] || fail setup-failed "without an image, $1 cannot appear at $2; use one path for both, or give the job an image"
}

prepare_process() {
  check_user
  [ -z "$nvcc" ] || find_nvcc
  each_disk mount_disk
  each_folder link_folder
  mkdir -p "$job/work"
  locate "$job/work"
  problem=$(place 2>&1) || fail setup-failed "$problem"
  [ -z "$python" ] || make_venv
}

# Becomes the command given, in the job's folder and with only the job's environment.
enter_process() {
  locate "$job/work"
  cd "$work" || fail setup-failed "cannot enter $work"
  [ -z "$nvcc" ] || have nvcc || PATH=/usr/local/cuda/bin:$PATH
  [ -z "$python" ] || PATH=$job/venv/bin:$PATH
  # shellcheck disable=SC2016
  set -- /bin/sh -c '. "$0"' "$job/spec/secret/enter" "$@"
  for name in HOME PATH USER LOGNAME SHELL LANG LC_ALL LC_CTYPE TZ TMPDIR TERM; do
    eval "[ -z \"\${$name+set}\" ] || set -- \"$name=\$$name\" \"\$@\""
  done
  exec env -i "$(job_marker)" "DSTACK_WORKING_DIR=$work" "DSTACK_REPO_DIR=$repo" "DSTACK_MPI_HOSTFILE=$shared/hostfile" \
    ${python:+"VIRTUAL_ENV=$job/venv"} "$@"
}

run_process() {
  prepare_process
  eval "set -- $argv"
  if [ "$1" = /bin/bash ] && [ ! -x /bin/bash ]; then shift && set -- "$(command -v bash || echo /bin/sh)" "$@"; fi
  begin
  enter_process "$@"
}
