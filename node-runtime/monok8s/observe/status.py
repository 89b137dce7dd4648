"""What a device says of itself to the workstation, from the installer or from a slot."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from monok8s.base import files, paths
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.boot import disk as disks
from monok8s.boot import luks, tpm
from monok8s.cluster import etcd_recovery
from monok8s.cluster.rules.membership import Membership
from monok8s.config import encryption, nodespec
from monok8s.config.rules.settings import SettingsStatus
from monok8s.etcd import sealed
from monok8s.etcd.rules.backups import Snapshot
from monok8s.hardware import serial
from monok8s.init import repair
from monok8s.install.rules.install import Install, find_install
from monok8s.model.release import ReleaseInfo
from monok8s.system import notices, sysfs
from monok8s.system.machine import Machine, ignored_keys
from monok8s.upgrade.host import journal
from monok8s.upgrade.rules.journal import Journal

T = TypeVar("T")
# Raise it when `ctl` gains or changes a call that the workstation makes.
PROTOCOL = 1


class DeviceStatus(Document, frozen=True, kw_only=True):
    # Absent from a node of 3631a2f.
    protocol: int = 0
    installer: bool = False
    # An installer that a device started from its own disk, in place of a slot.
    rescue: bool = False
    # A slot that waits for the recovery key of its data. It says no more than that.
    locked: bool = False
    has_tpm: bool = False
    encrypted: bool = False
    serial: str = ""
    install: Install | None = None
    release: str = ""
    slot: str = ""
    member: bool = False
    # kubeadm has begun here, whether or not it has finished.
    attempted: bool = False
    bootstrapped: bool = False
    boot_id: str = ""
    last_failure: str = ""
    # What a step of the boot is waiting for.
    waiting: str = ""
    # What the renewal of certificates, the backups and the other periodic tasks last failed at.
    chore_faults: dict[str, str] = {}
    # Its stack has removed it from the cluster.
    retired: bool = False
    # Of a control plane whose etcd has no data: the cause and the fix.
    etcd_lost: str = ""
    # Of a control plane: etcd may hold Secrets in the clear, or under a key that is being replaced.
    plain_secrets: bool = False
    # Of a worker: the control plane's snapshot of which it keeps a copy.
    snapshot_copy: Snapshot | None = None
    hop: Journal | None = None
    # None from an installer.
    settings: SettingsStatus | None = None
    # Files on `data` that are or were damaged, each with its fix.
    damage: tuple[str, ...] = ()
    # What the node was given and has not put in force, each with its fix.
    not_in_force: tuple[str, ...] = ()


def _serial(release: ReleaseInfo) -> str:
    try:
        interface = Machine.this().interface
    except (Failure, OSError):
        interface = release.board.interface
    return serial.read(release.board, interface)


def _settings() -> SettingsStatus:
    try:
        return nodespec.status(Machine.this())
    except (Failure, OSError) as failure:
        return SettingsStatus(fault=str(failure))


def _membership() -> tuple[bool, bool]:
    """Whether kubeadm has finished here, and whether it has begun."""
    try:
        membership = files.load(paths.MEMBERSHIP, Membership)
    except (Failure, OSError):
        return paths.KUBELET_CONF.exists(), True
    return bool(membership and membership.formed), membership is not None


def _unless_damaged(read: Callable[[], T]) -> T | None:
    """A damaged file must not cost the whole status, which is what names it."""
    with suppress(Exception):
        return read()
    return None


def current() -> DeviceStatus:
    release = files.load(paths.RELEASE, ReleaseInfo)
    if not release:
        return DeviceStatus(
            protocol=PROTOCOL,
            installer=paths.INSTALLER.exists(),
            rescue=paths.RESCUE.exists(),
            has_tpm=tpm.DEVICE.exists(),
            serial=sysfs.read(paths.INSTALLER_SERIAL),
        )
    with disks.opened(paths.DISK) as disk:
        install = find_install(disk.read_record)
    member, attempted = _membership()
    secrets = _unless_damaged(encryption.state)
    return DeviceStatus(
        protocol=PROTOCOL,
        has_tpm=tpm.DEVICE.exists(),
        encrypted=luks.OPENED.exists(),
        serial=_serial(release),
        install=install,
        release=release.id,
        slot=paths.SLOT.read_text().strip(),
        member=member,
        attempted=attempted,
        boot_id=sysfs.read(paths.BOOT_ID),
        bootstrapped=paths.BOOTSTRAPPED.exists(),
        last_failure=paths.LAST_FAILURE.read_text() if paths.LAST_FAILURE.exists() else "",
        waiting=sysfs.read(paths.WAITING),
        chore_faults={file.name: sysfs.read(file) for file in paths.TASK_FAULTS.glob("[!.]*")},
        retired=paths.RETIRED.exists(),
        etcd_lost=_unless_damaged(etcd_recovery.fault) or "",
        plain_secrets=bool(secrets and not (secrets.finished or secrets.is_users)),
        snapshot_copy=_unless_damaged(sealed.held),
        hop=_unless_damaged(journal.read),
        settings=_settings(),
        damage=tuple(repair.warnings()),
        not_in_force=(*ignored_keys(), *notices.current()),
    )
