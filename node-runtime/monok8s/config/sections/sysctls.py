"""The kernel's parameters. They go over those of sysctl.d, whose values return when a key is removed."""

import logging
import re
from collections.abc import Iterator

from monok8s.base import documents, files, paths, schema
from monok8s.base.documents import Record
from monok8s.base.errors import Failure
from monok8s.config.rules.spec import NodeSpec, at
from monok8s.config.rules.vitals import Watch
from monok8s.config.section import Section
from monok8s.system import kernel, sysfs
from monok8s.system.machine import Machine
from monok8s.system.rules import sysctl

log = logging.getLogger(__name__)
WRITTEN = paths.RUN / "sysctls.json"
# No part is empty, so none is `..` once dots and slashes have swapped.
_NAME = re.compile(r"[\w@:+-]+([./][\w@:+-]+)+", re.ASCII)
_OWNED = {*sysctl.OWNED, "net/ipv4/conf/all/forwarding", "kernel/hostname"}


class _Written(Record, frozen=True, kw_only=True):
    earlier: str
    given: str
    # The kernel has its own way to print a value.
    shown: str


def _name(key: object) -> str:
    if not _NAME.fullmatch(name := schema.text(key, 200).strip()):
        raise schema.Invalid("is not a sysctl's name", "write the whole name as one key, as in vm.max_map_count")
    if (path := sysctl.path_of(name)) in _OWNED:
        raise schema.Invalid("is set by monok8s or the kubelet, which would overwrite it", "remove it")
    return sysctl.name_of(path)


def _value(value: object) -> str:
    if isinstance(value, bool):
        return str(int(value))
    # `sysctl` prints tabs between a value's numbers.
    return schema.text(value.replace("\t", " ") if isinstance(value, str) else value)


_read = schema.map_of(_value, _name)


def _wanted(spec: NodeSpec) -> dict[str, str]:
    """The values by path. They are read again, since a stored file may hold anything."""
    return {sysctl.path_of(name): value for name, value in _read(at(spec.values, "host.sysctls") or {}).items()}


def _written() -> dict[str, _Written]:
    return files.load(WRITTEN, dict[str, _Written]) or {}


def _live(path: str) -> str:
    return sysfs.read(paths.SYSCTL / path)


def _obstacle(machine: Machine, path: str) -> str | None:
    if cause := kernel.unsettable(machine.release.board, path):
        return cause
    is_setting = (paths.SYSCTL / path).stat().st_mode & 0o600 == 0o600
    return None if is_setting else "it cannot be both read and written; remove it"


def _require(causes: dict[str, str | None]) -> None:
    if faults := [
        f"the sysctl {sysctl.name_of(path)} cannot be set, since {why}" for path, why in causes.items() if why
    ]:
        raise Failure(". ".join(faults))


def _set(machine: Machine, path: str, value: str) -> str | None:
    written, live = _written(), _live(path)
    if (last := written.get(path)) and (last.given, last.shown) == (value, live):
        return None
    # The earlier value is recorded first, for a rollback after a kill.
    written[path] = last = last or _Written(earlier=live, given=live, shown=live)
    files.write(WRITTEN, documents.encode(written))
    if not (cause := kernel.set_sysctl(machine.release.board, path, value, "host.sysctls")):
        written[path] = _Written(earlier=last.earlier, given=value, shown=_live(path))
        files.write(WRITTEN, documents.encode(written))
    return cause


def _restore(machine: Machine, kept: dict[str, str]) -> None:
    written = _written()
    for path in reversed([path for path in written if path not in kept]):
        earlier = written.pop(path).earlier
        # Some can only be raised, and their removal must still be possible.
        if _live(path) != earlier and kernel.set_sysctl(machine.release.board, path, earlier):
            log.warning("warning: the sysctl %s keeps its value until the next boot", sysctl.name_of(path))
        files.write(WRITTEN, documents.encode(written))


class Sysctls(Section):
    keys = {"host.sysctls": _read}

    def watches(self, before: NodeSpec, after: NodeSpec) -> Watch:
        return Watch.KUBELET | Watch.NODE_DNS | Watch.POD_DNS

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        # A module that is loaded in the same trial may bring more.
        if all(map(kernel.is_loaded, spec.get("host.kernelModules", list[str], []))):
            _require({path: _obstacle(machine, path) for path in _wanted(spec)})

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        _restore(machine, wanted := _wanted(spec))
        _require({path: _obstacle(machine, path) or _set(machine, path, wanted[path]) for path in sorted(wanted)})

    def drift(self, machine: Machine, spec: NodeSpec) -> Iterator[str]:
        for path, written in _written().items():
            if _live(path) != written.shown:
                yield f"the sysctl {sysctl.name_of(path)} was changed"

    def remove(self, machine: Machine) -> None:
        _restore(machine, {})
