"""Fails the build if the Alpine system that it runs in cannot be a node: alpine_check.py CLUSTER RUNTIME"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# What the services and `ctl` run by these paths.
PATHS = (
    *("/usr/bin/busybox", "/usr/bin/mount", "/usr/bin/python3"),
    *("/usr/sbin/chronyd", "/usr/sbin/killall5", "/usr/sbin/openrc", "/usr/sbin/openrc-run", "/usr/sbin/sshd"),
)
# What they, kubeadm and the kubelet look for on the PATH. The applets of busybox lack options that they use.
PROGRAMS = (
    *("chronyc", "cp", "dmsetup", "ethtool", "fw_printenv", "fw_setenv", "ip", "iptables", "losetup", "modprobe"),
    *("mount", "nft", "nsenter", "pgrep", "pidwait", "pkill", "rc-service", "ssh-keygen"),
    *("timeout", "umount", "zstd"),
    *("age", "keepalived", "openssl"),
)
APPLETS = ("getty", "init", "login", "poweroff", "reboot")
_PATH = "/usr/local/bin:/usr/sbin:/usr/bin"


def _output(*command: str | Path, **environment: str) -> tuple[bool, str]:
    try:
        result = subprocess.run(command, env={"PATH": _PATH, **environment}, capture_output=True, check=False)
    except OSError as error:
        return False, str(error)
    return result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")


def problems(cluster: Path, runtime: Path) -> Iterator[str]:
    yield from (f"{path} is missing" for path in PATHS if not os.access(path, os.X_OK))
    for name in PROGRAMS:
        if not (found := shutil.which(name, path=_PATH)) or Path(found).resolve().name.startswith("busybox"):
            yield f"{name} is missing, or only an applet of busybox"
    listed = _output("busybox", "--list")[1].split()
    yield from (f"busybox has no {applet}" for applet in APPLETS if applet not in listed)
    programs = cluster / "usr/local/bin"
    for command in (
        (programs / "kubelet", "--version"),
        (programs / "kubeadm", "version"),
        (programs / "kubectl", "version", "--client"),
        *((name, "--version") for name in ("crio", "crictl", "skopeo")),
        ("python3", "-B", "-c", "import monok8s.cli.commands"),
    ):
        succeeded, output = _output(*command, PYTHONPATH=f"{runtime}/usr/lib/python3/dist-packages")
        if not succeeded:
            yield f"`{' '.join(map(str, command))}` fails: {output.strip()[-300:]}"


if __name__ == "__main__":
    if found := list(problems(*map(Path, sys.argv[1:]))):
        advice = "error: this Alpine system cannot run a node; check image.packages, or use image.flavor debian:"
        sys.exit("\n  ".join([advice, *found]))
