#!/bin/sh
# Puts monok8s's rescue system on a disk, from a vendor's recovery Linux: sh install.sh [DISK]
# The oldest of those have no `dd conv=`, `head -c` or Python.
set -eu

# `monok8s media recovery` fills these in.
url=@url@
default_disk=@disk@
table_size=@table_size@
table_sha256=@table_sha256@
packed_size=@packed_size@
packed_sha256=@packed_sha256@
boot_sha256=@boot_sha256@
boot_start_mib=@boot_start_mib@
boot_mib=@boot_mib@
state_start_mib=@state_start_mib@
state_mib=@state_mib@
needed_mib=@needed_mib@

MIB=1048576

fail() {
    echo "error: $*" >&2
    exit 1
}

sha256() {
    sha256sum | { read -r sum _ && echo "$sum"; }
}

sectors() {
    if [ -b "$disk" ]; then
        cat "/sys/class/block/$name/size"
    else
        # shellcheck disable=SC2012 # Not every BusyBox has stat.
        ls -ln "$disk" | { read -r _ _ _ _ bytes _ && echo $((bytes / 512)); }
    fi
}

fetch() {
    wget -q -O "$scratch/$1" "$url/$1" || fail "cannot fetch $url/$1; check the network and the server"
    [ "$(wc -c <"$scratch/$1")" -eq "$2" ] || fail "$1 is not $2 bytes long; run monok8s media recovery again"
    [ "$(sha256 <"$scratch/$1")" = "$3" ] || fail "$1 has a wrong checksum; run monok8s media recovery again"
}

# Through standard output, because dd cuts short a file that it opens itself.
put() {
    dd "$@" 1<>"$disk" 2>"$scratch/dd.log" || fail "cannot write $disk: $(cat "$scratch/dd.log")"
    sync
}

expect() {
    wanted=$1
    shift
    [ "$(dd if="$disk" "$@" 2>/dev/null | sha256)" = "$wanted" ] || fail "$disk reads back wrong; run this again"
}

disk=$(readlink -f "${1:-$default_disk}") || fail "there is no disk ${1:-$default_disk}; name one: sh install.sh DISK"
name=${disk##*/}
case $name in
    *boot[01] | *rpmb) fail "$disk is a hardware area of the eMMC; name the disk itself, as in $default_disk" ;;
    mmcblk*p[0-9]*) fail "$disk is a partition; name the whole disk, as in $default_disk" ;;
esac
[ -b "$disk" ] || [ -f "$disk" ] || fail "there is no disk $disk; name one: sh install.sh DISK"
[ ! -e "/sys/class/block/$name/partition" ] || fail "$disk is a partition; name the whole disk"
# sda has sda1, and mmcblk0 has mmcblk0p1.
case $disk in
    *[0-9]) partitions=${disk}p ;;
    *) partitions=$disk ;;
esac
while read -r source point _; do
    case $source in
        "$disk" | "$partitions"[0-9]*) fail "$source is mounted; run: umount $point" ;;
    esac
done </proc/mounts
disk_sectors=$(sectors)
disk_mib=$((disk_sectors / 2048))
[ "$disk_mib" -ge "$needed_mib" ] || fail "$disk holds $disk_mib MiB and monok8s needs $needed_mib; use a larger one"

scratch=${TMPDIR:-/tmp}/monok8s.$$
mkdir -m 700 "$scratch"
trap 'rm -rf "$scratch"' EXIT
fetch table.img "$table_size" "$table_sha256"
fetch boot.img.gz "$packed_size" "$packed_sha256"

printf 'This erases the system and the data on %s (%s MiB), and keeps the firmware. Type yes: ' "$disk" "$disk_mib"
read -r answer || answer=
[ "$answer" = yes ] || fail "nothing was written"

# With no table in between, a power cut leads back to recovery.
put if=/dev/zero bs="$table_size" count=1
put if=/dev/zero bs=512 seek=$((disk_sectors - 2048)) count=2048
# An earlier install's records would start its slots, and claim the disk for its stack.
put if=/dev/zero bs=$MIB seek="$state_start_mib" count="$state_mib"
gzip -dc "$scratch/boot.img.gz" | put bs=$MIB seek="$boot_start_mib"
expect "$boot_sha256" bs=$MIB skip="$boot_start_mib" count="$boot_mib"
put if="$scratch/table.img" bs="$table_size" count=1
expect "$table_sha256" bs="$table_size" count=1
echo "The rescue system is on $disk. Next: reboot"
