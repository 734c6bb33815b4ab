# shellcheck shell=sh disable=SC2154
# A job's volumes. Nothing here deletes anything or writes to a disk that holds data we do not know.

# The disk tools are often off a user's PATH.
disk_tool() { as_root env "PATH=$PATH:/usr/sbin:/sbin" LC_ALL=C "$@"; }

is_mounted() { mountpoint -q "$1" 2>/dev/null; }

disk_step() { problem=$(disk_tool "$@" 2>&1) || fail volume-failed "volume $volume: $1 failed: $problem"; }

await_device() {
  patience=$((device_timeout * 5))
  until [ -b "$device" ]; do
    [ $((patience -= 1)) -gt 0 ] || fail volume-failed "volume $volume: $device did not appear in ${device_timeout}s"
    sleep 0.2
  done
}

# blkid answers 2 both for a blank disk and for one it cannot read, so the disk is read first.
is_blank() {
  disk_step dd "if=$device" of=/dev/null bs=65536 count=16
  disk_tool blkid -p "$device" >/dev/null 2>&1
  [ $? = 2 ]
}

has_grown() {
  used=$(disk_tool dumpe2fs -h "$device" 2>/dev/null | awk -F: '/^Block (count|size):/ {n = (n ? n : 1) * $2} END {printf "%.0f", n}')
  [ $(($(disk_tool blockdev --getsize64 "$device") - used)) -gt 16777216 ]
}

# Where the kernel will not grow a mounted file system, it is done unmounted, and no stop may cut that short.
grow_unmounted() (
  trap '' INT
  : >"$job/resizing"
  disk_step umount "$target"
  # A container that is starting holds a copy of every mount for a moment, and so keeps the disk busy.
  for _ in 1 2 3 4 5 6 7 8 9 10; do
    obstacle=$(disk_tool e2fsck -fp "$device" 2>&1)
    checked=$?
    [ $checked = 8 ] || break
    sleep 0.5
  done
  if [ "$checked" -gt 1 ] || ! obstacle=$(disk_tool resize2fs "$device" 2>&1); then
    echo "reconciler: volume $volume keeps its old size: $(one_line "$obstacle")"
  fi
  disk_step mount "$device" "$target"
)

grow() {
  case $(disk_tool blkid -p -o value -s TYPE "$device") in
    xfs) disk_tool xfs_growfs "$target" >/dev/null || echo "reconciler: volume $volume keeps its old size" ;;
    ext[234]) ! has_grown || disk_tool resize2fs "$device" >/dev/null 2>&1 || grow_unmounted || exit ;;
  esac
  rm -f "$job/resizing"
}

# Sets $target for disk number $1, whose path is $2. A container's are outside the job's folder, which is deleted one day.
target_of() { if [ -n "$image" ]; then target=$root/mounts/${job##*/}.$1; else target=$2; fi; }

# Takes the disk's number, name, device, path, whether to format it if blank, and "ro" or "rw". Sets $target.
mount_disk() {
  volume=$2 device=$3 fresh=''
  target_of "$1" "$4"
  await_device
  ! is_mounted "$target" || fail volume-failed "volume $volume: something else is already mounted at $target"
  if is_blank; then
    [ "$5 $6" = "yes rw" ] || fail volume-failed "volume $volume has no file system and is not ours to format; make one on it"
    disk_step mkfs.ext4 -q "$device"
    fresh=yes
  fi
  host_folder "$target" || fail volume-failed "volume $volume: cannot create $target: $problem"
  mkdir -p "$job/mounts" && ln -s "$target" "$job/mounts/$1" || exit
  disk_step mount -o "$6" "$device" "$target"
  # Any later job may run as any user.
  if [ -n "$fresh" ]; then disk_step chmod 777 "$target"; elif [ "$6" = rw ]; then grow; fi
}

# Takes the same arguments, and notes again what `mount_disk` noted in a folder that has been deleted.
note_mounted() {
  target_of "$1" "$4"
  ! is_mounted "$target" || { mkdir -p "$job/mounts" && ln -sn "$target" "$job/mounts/$1"; } || :
}

# Something outside the job may keep a disk busy. After two minutes its data is flushed and it is let go,
# rather than hold the machine for ever.
unmount_disk() {
  patience=120
  while is_mounted "$1" && ! problem=$(disk_tool umount "$1" 2>&1); do
    put "$job/trouble" "waiting to unmount a volume: $(one_line "$problem")"
    sleep 1
    [ $((patience -= 1)) -gt 0 ] || { sync; disk_tool mount -o remount,ro "$1"; disk_tool umount -l "$1"; }
  done
  case $1 in "$root"/mounts/*) rmdir "$1" ;; esac
}

# The last mounted goes first, as it may lie inside another. After a restart the paths may be another job's.
unmount_disks() {
  [ -d "$job/mounts" ] && get "$job/claim" && [ "${line##* }" = "$boot" ] || return 0
  # shellcheck disable=SC2012
  for number in $(ls "$job/mounts" | sort -rn); do
    target=$(readlink "$job/mounts/$number" && echo .)
    unmount_disk "${target%?.}"
    rm -f "$job/mounts/$number"
  done
}
