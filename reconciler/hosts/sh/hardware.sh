# shellcheck shell=sh disable=SC2154
# Prints what the machine is made of, as raw as it comes.

# Says each line of $2. A pipe would cost another process, on every host in every pass.
say_lines() {
  IFS='
'
  set -f
  for line in $2; do say "$1" "$line"; done
  set +f
  unset IFS
}

other_addresses() { ifconfig || hostname -I | sed 's/[^ ]*/inet &/g'; }

ask_gpu_tool() {
  have "$2" || return 1
  answer=$(bounded "$@")
  status=$?
  say "$2.status" $status
  say_lines "$2" "$answer"
  return $status
}

# $1 is how many seconds a GPU tool may take.
probe_hardware() {
  PATH=$PATH:/usr/sbin:/sbin:/opt/rocm/bin:/usr/lib/wsl/lib
  get /proc/sys/kernel/arch || line=$(uname -m)
  say arch "$line"
  if get /proc/meminfo; then
    say cpus "$(unset OMP_NUM_THREADS OMP_THREAD_LIMIT && exec nproc)"
    say memory_kb "${line#*:}"
  else
    say cpus "$(sysctl -n hw.ncpu)"
    say memory_kb $(($(sysctl -n hw.memsize) / 1024))
  fi
  folder=$root
  while [ ! -d "${folder:=/}" ]; do folder=${folder%/*}; done
  say_lines df "$(df -Pk "$folder")"
  { addresses=$(ip -o -4 addr) || addresses=$(other_addresses); } 2>/dev/null
  say_lines net "$addresses"
  ask_gpu_tool "$1" nvidia-smi --query-gpu=index,uuid,name,memory.total --format=csv,noheader,nounits
  ask_gpu_tool "$1" amd-smi static --asic --vram --json ||
    ask_gpu_tool "$1" rocm-smi --showproductname --showmeminfo vram --json
  return 0
}
