# shellcheck shell=sh disable=SC2154
# Prints what the machine is made of, as raw as it comes.

say_lines() { while IFS= read -r line || [ -n "$line" ]; do say "$1" "$line"; done; }

ask_gpu_tool() {
  have "$2" || return 1
  answer=$(bounded "$@")
  status=$?
  say "$2.status" $status
  printf '%s\n' "$answer" | say_lines "$2"
  return $status
}

# $1 is how many seconds a GPU tool may take.
probe_hardware() {
  PATH=$PATH:/usr/sbin:/sbin:/opt/rocm/bin:/usr/lib/wsl/lib
  say arch "$(uname -m)"
  if get /proc/meminfo; then
    say cpus "$(unset OMP_NUM_THREADS OMP_THREAD_LIMIT && nproc)"
    say memory_kb "${line#*:}"
  else
    say cpus "$(sysctl -n hw.ncpu)"
    say memory_kb $(($(sysctl -n hw.memsize) / 1024))
  fi
  folder=$root
  while [ ! -d "${folder:=/}" ]; do folder=${folder%/*}; done
  df -Pk "$folder" | say_lines df
  { ip -o -4 addr || ifconfig || hostname -I | sed 's/[^ ]*/inet &/g'; } 2>/dev/null | say_lines net
  ask_gpu_tool "$1" nvidia-smi --query-gpu=index,uuid,name,memory.total --format=csv,noheader,nounits
  ask_gpu_tool "$1" amd-smi static --asic --vram --json ||
    ask_gpu_tool "$1" rocm-smi --showproductname --showmeminfo vram --json
  return 0
}
