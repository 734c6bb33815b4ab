# shellcheck shell=sh disable=SC2154,SC2016,SC2030,SC2031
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

# With no mount namespace to use, the host's folder $1 appears at $2 through a link. $3 says if it is optional.
link_folder() {
  if host_folder "$1"; then
    [ "$(cd "$2" 2>/dev/null && pwd -P)" != "$(cd "$1" && pwd -P)" ] || return 0
    problem="something else is there"
    if [ ! -e "$2" ] && [ ! -L "$2" ] && host_folder "${2%/*}/"; then
      { problem=$(ln -s "$1" "$2" 2>&1) || as_root ln -s "$1" "$2" 2>/dev/null; } && return
    fi
  fi
  [ -n "$3" ] || fail setup-failed "without an image, $1 cannot appear at $2 ($problem); use one path for both, or give the job an image"
}

# The job's and the fleet's variables may name a proxy, an index or a mirror.
for_setup() { with_host_env /bin/sh -c '[ ! -f "${0%/*}/login" ] || . "${0%/*}/login"; . "$0"' "$job/spec/secret/enter" "$@"; }

# The run's `env` may choose a Python by naming its folder.
path_of_job() { /bin/sh -c '. "$0"' "$job/spec/secret/enter" /bin/sh -c 'printf %s "$PATH"'; }

prepare_process() {
  check_user
  read_login
  add_login_path
  [ -z "$nvcc" ] || find_nvcc
  look_at_gpus
  [ -z "$needs_gpu_numbers" ] || { number_gpus && put "$job/spec/visible" "$visible"; } || exit
  each_disk mount_disk
  each_folder link_folder
  make_local_folder "$job_folder" || fail setup-failed "cannot make a folder of our own in ${local%/*}: $problem"
  set_folders
  mkdir -p "$local/work"
  locate "$local/work"
  problem=$(place 2>&1) || fail setup-failed "$problem"
  [ -z "$python$python_use" ] || (PATH=$(path_of_job):$PATH && prepare_python) || exit
  with_inputs place_inputs "$work"
  link_first_rank
}

# Becomes the command given, in the job's folder and with only the job's environment.
enter_process() {
  add_login_path
  locate "$local/work"
  cd "$work" || fail setup-failed "cannot enter $work"
  [ -z "$nvcc" ] || have nvcc || PATH=/usr/local/cuda/bin:$PATH
  raise_limits
  # Shells differ in its letter.
  # shellcheck disable=SC3045
  number=$(job_number) && { ulimit -S -x "$number" || ulimit -S -w "$number"; } 2>/dev/null
  set -- "$job/spec/secret/enter" "$@"
  first=''
  if [ -d "$shared/ranks" ]; then
    (reach_ranks "$shared/ranks" "$job/spec/secret/ssh")
    first=$shared/ranks/bin:
  fi
  [ ! -d "$venv" ] || first=$first$venv/bin:
  [ ! -d "$bin" ] || first=$first$bin:
  get "$job/spec/visible"
  visible=$line
  set -- "DSTACK_WORKING_DIR=$work" "DSTACK_REPO_DIR=$repo" "DSTACK_MPI_HOSTFILE=$shared/hostfile" "$(job_marker)" \
    ${visible:+"CUDA_VISIBLE_DEVICES=$visible"} ${rank_listen:+"RECONCILER_SSH_CONFIG=$job/spec/secret/ssh/config"} \
    "reconciler_first=$first" /bin/sh -c '. "$0"' "$@"
  [ ! -d "$venv" ] || set -- "VIRTUAL_ENV=$venv" "$@"
  find_interface
  with_bare_env ${interface:+"GLOO_SOCKET_IFNAME=$interface"} /bin/sh -c '[ ! -f "$0" ] || . "$0"; exec env "$@"' "$job/spec/secret/login" "$@"
}

run_process() {
  prepare_process
  serve_ranks
  eval "set -- $argv"
  if [ -n "$shell" ]; then
    [ -x "$shell" ] || shell=$(command -v "${shell##*/}" || echo "$last_shell")
    set -- "$shell" -c ". $(quote "$job/spec/secret/commands")"
  fi
  begin
  enter_process reconciler-unattended "$@"
}
