"""The S3-compatible storage to which a control plane uploads each snapshot, encrypted."""

from collections.abc import Iterator
from io import BytesIO

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.schema import Fault
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.section import Section
from monok8s.etcd import s3, sealed
from monok8s.etcd.rules import s3 as rules
from monok8s.etcd.rules.s3 import Credentials, Storage
from monok8s.model.versions import Version
from monok8s.system import sysfs
from monok8s.system.machine import Machine


def _target(spec: NodeSpec) -> tuple[Storage, Credentials] | None:
    if not (storage := spec.get("backupStorage", Storage, None)):
        return None
    if not (login := spec.get("backupCredentials", Credentials, None)):
        raise Failure("backupStorage needs backupCredentials; set those too")
    return storage, login


def upload(machine: Machine, spec: NodeSpec) -> None:
    if not (target := _target(spec)) or not (file := sealed.latest()):
        return
    # It goes when the file does.
    receipt = file.with_name(".uploaded")
    if sysfs.read(receipt) != target[0].url:
        with file.open("rb") as stream:
            s3.put(*target, f"{machine.config.name}/{file.name}", stream)
        files.write(receipt, target[0].url)


class BackupStorage(Section):
    keys = {"backupStorage": rules.storage, "backupCredentials": rules.credentials}

    def validate(self, spec: NodeSpec, version: Version) -> Iterator[Fault]:
        if "backupCredentials" in spec.values and "backupStorage" not in spec.values:
            yield Fault(("backupCredentials",), "is of no use without backupStorage", "set that, or remove it")

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        if _target(spec) and not machine.config.is_control_plane:
            raise Failure("only a control plane takes backupStorage")

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        if (target := _target(spec)) and self.differs(before, spec) and paths.BOOTSTRAPPED.exists():
            s3.put(*target, f"{machine.config.name}/write-test", BytesIO())
