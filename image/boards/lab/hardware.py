"""Makes a container look like a board to the system inside, and keeps that system from changing the host."""

import errno
import fcntl
import os
import resource
import socket
import stat
import struct
import subprocess
import uuid
from pathlib import Path

DISK_FILE = Path("/disk/disk.img")
DISK_SIZE = 24 << 30
DISK = Path("/dev/labdisk")
# Each by its serial.
MORE_DISKS = Path("/dev/labdisks")
# The kubelet sets these for the whole kernel unless they already hold what it wants.
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": "1",
    "vm/panic_on_oom": "0",
    "kernel/panic": "10",
    "kernel/panic_on_oops": "1",
    "kernel/keys/root_maxkeys": "1000000",
    "kernel/keys/root_maxbytes": "25000000",
}
# These also apply to the whole kernel. A device sees Linux's defaults, and its changes go to a fake file.
LIMIT_SYSCTLS = {"fs/inotify/max_user_instances": "128", "fs/aio-max-nr": "65536"}
# Linux's defaults, which the engine or its host may have changed in the container's network.
NETWORK_SYSCTLS = {
    "net/ipv4/ip_forward": "0",
    "net/ipv4/ip_unprivileged_port_start": "1024",
    "net/ipv4/ping_group_range": "1 0",
}
_LOOP_CTL_GET_FREE, _LOOP_CONFIGURE = 0x4C82, 0x4C0A
_AUTOCLEAR, _PARTSCAN = 4, 8


def mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def fake_file(path: str, content: str) -> None:
    fake = Path("/dev/.pretend", path.replace("/", "_"))
    fake.parent.mkdir(exist_ok=True)
    fake.write_text(content + "\n")
    mount("--bind", fake, path)


def _make_node(loop: str, node: Path) -> None:
    major, minor = Path("/sys/class/block", loop, "dev").read_text().split(":")
    node.parent.mkdir(exist_ok=True)
    node.unlink(missing_ok=True)
    os.mknod(node, stat.S_IFBLK | 0o600, os.makedev(int(major), int(minor)))


def _attach(file: Path, node: Path) -> str:
    """Attaches a disk to a loop device, which frees itself when the container ends. Returns the device's name."""
    backing = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
    # The loop device keeps this lock, so the last boot's filesystems are gone before this boot mounts them.
    fcntl.flock(backing, fcntl.LOCK_EX)
    if not os.fstat(backing).st_size:
        os.ftruncate(backing, DISK_SIZE)
    settings = struct.pack("=II52xI240x", backing, 0, _AUTOCLEAR | _PARTSCAN)
    control = Path("/dev/loop-control")
    # Created by its fixed number: sysfs does not list it until opening it has loaded the driver.
    os.mknod(control, stat.S_IFCHR | 0o600, os.makedev(10, 237))
    with control.open("rb") as free_devices:
        while True:
            loop = f"loop{fcntl.ioctl(free_devices, _LOOP_CTL_GET_FREE)}"
            _make_node(loop, node)
            descriptor = os.open(node, os.O_RDWR)
            try:
                fcntl.ioctl(descriptor, _LOOP_CONFIGURE, settings)
                break
            except OSError as error:
                # Another device took it first.
                if error.errno != errno.EBUSY:
                    raise
                os.close(descriptor)
    os.set_inheritable(descriptor, True)
    os.close(backing)
    control.unlink()
    return loop


def add_partitions(loop: str) -> None:
    """The host's kernel may not read a GPT by itself."""
    if not any(Path("/sys/class/block", loop).glob(f"{loop}p*")):
        subprocess.run(["partx", "--add", DISK], check=True)


def _delegate_cgroups() -> None:
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    for _, point, *_ in mounts:
        if point.startswith("/sys/fs/cgroup"):
            mount("-o", "remount,bind,rw", point)
    root = Path("/sys/fs/cgroup")
    if (root / "cgroup.controllers").exists():
        # Under cgroup v2 a group that holds a process cannot give controllers to its children.
        (root / "init").mkdir(exist_ok=True)
        (root / "init/cgroup.procs").write_text("1")
        controllers = (root / "cgroup.controllers").read_text().split()
        (root / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def _reset_limits() -> None:
    """Replaces the engine's resource limits with those that Linux gives init."""
    threads = int(Path("/proc/sys/kernel/threads-max").read_text()) // 2
    for kind, soft, hard in (
        # Linux's hard limit is 4096, but a board may raise that and a container without SYS_RESOURCE may not.
        (resource.RLIMIT_NOFILE, 1024, None),
        (resource.RLIMIT_CORE, 0, None),
        (resource.RLIMIT_STACK, 8 << 20, None),
        (resource.RLIMIT_MEMLOCK, 8 << 20, 8 << 20),
        (resource.RLIMIT_NPROC, threads, threads),
        (resource.RLIMIT_SIGPENDING, threads, threads),
    ):
        ceiling = resource.getrlimit(kind)[1]
        wanted = (soft, ceiling if hard is None else hard)
        low, high = (value if ceiling == resource.RLIM_INFINITY else min(value, ceiling) for value in wanted)
        resource.setrlimit(kind, (low, high))
    mount("-o", "remount,size=50%", "/dev/shm")


def reset_network() -> None:
    """Takes the links down and removes their addresses, as a slot expects. The installer keeps them, as if by DHCP."""
    subprocess.run(["ip", "-4", "address", "flush", "scope", "global"], check=True)
    for _, link in socket.if_nameindex():
        subprocess.run(["ip", "link", "set", "dev", link, "down"], check=True)
    for name, value in NETWORK_SYSCTLS.items():
        Path("/proc/sys", name).write_text(value)


def power_on() -> str:
    """Prepares the container as a board. Returns the kernel's name for the disk."""
    _delegate_cgroups()
    _reset_limits()
    for name, value in (KUBELET_SYSCTLS | LIMIT_SYSCTLS).items():
        if Path("/proc/sys", name).exists():
            fake_file(f"/proc/sys/{name}", value)
    if Path("/proc/sysrq-trigger").exists():
        mount("--bind", "/dev/null", "/proc/sysrq-trigger")
    fake_file("/proc/sys/kernel/random/boot_id", str(uuid.uuid4()))
    Path("/dev/kmsg").symlink_to("/dev/null")
    subprocess.run(["ip", "route", "flush", "exact", "0.0.0.0/0"], check=True)
    for file in sorted(DISK_FILE.parent.glob("*.disk")):
        _attach(file, MORE_DISKS / file.stem)
    return _attach(DISK_FILE, DISK)


def enter(root: Path) -> None:
    for directory in ("proc", "sys", "dev"):
        (root / directory).mkdir(exist_ok=True)
        mount("--rbind", f"/{directory}", root / directory)
    os.chdir(root)
    Path(".old").mkdir()
    subprocess.run(["busybox", "pivot_root", ".", ".old"], check=True)
    os.chdir("/")
    subprocess.run(["/bin/busybox", "umount", "-l", "/.old"], check=True)
    Path("/.old").rmdir()
