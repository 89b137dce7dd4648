"""Prepares what storage drivers ask of a host, if `image.packages` has brought it: udev, iSCSI and NFS."""

from pathlib import Path

from monok8s.base import errors, files, paths
from monok8s.base.process import run
from monok8s.base.retry import wait
from monok8s.model.board import Board
from monok8s.system import services

_UDEV = "udev"
_NETWORK_RULES = "80-net-setup-link.rules"
# By program. The root has no /var, so what their packages made there is gone.
_DIRECTORIES = {
    "usr/sbin/iscsid": ("var/lib/iscsi/nodes", "var/lib/iscsi/send_targets", "run/lock/iscsi"),
    "usr/sbin/mount.nfs": ("var/lib/nfs/sm", "var/lib/nfs/sm.bak"),
}


def _name_initiator(root: Path) -> None:
    """Each node needs a name of its own, so a release cannot have one."""
    if (root / "usr/sbin/iscsid").exists() and not (file := root / "etc/iscsi/initiatorname.iscsi").exists():
        files.write(file, f"InitiatorName=iqn.2026-01.io.monok8s:{paths.MACHINE_ID.read_text().strip()}\n", 0o600)


def _start_udev(root: Path) -> None:
    # It would rename the ports, and give each bridge and veth another MAC address.
    if not (mask := root / "etc/udev/rules.d" / _NETWORK_RULES).is_symlink():
        mask.parent.mkdir(parents=True, exist_ok=True)
        mask.symlink_to("/dev/null")
    services.start(_UDEV)


def prepare(board: Board) -> None:
    root = paths.ROOT
    with errors.tolerating("prepare iSCSI and NFS"):
        for directory in (one for program, own in _DIRECTORIES.items() if (root / program).exists() for one in own):
            (root / directory).mkdir(parents=True, exist_ok=True)
        _name_initiator(root)
    # On a shared kernel, the disks and their events are the host's.
    if (root / "usr/lib/systemd/systemd-udevd").exists() and not board.shared_kernel:
        with errors.tolerating("start udev"):
            _start_udev(root)
            wait(lambda: None if (root / "run/udev/control").exists() else "udev", 10, interval=0.1, quiet=True)
            run("udevadm", "trigger", "--action=add", "--subsystem-match=block")
