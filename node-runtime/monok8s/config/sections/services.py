"""The user's own programs, which OpenRC keeps running."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from monok8s.base import documents, files, paths, schema
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.base.schema import Fault
from monok8s.config.rendering import File
from monok8s.config.rules import settings
from monok8s.config.rules.settings import Object
from monok8s.config.rules.spec import NodeSpec, at
from monok8s.config.rules.vitals import Watch
from monok8s.config.section import Section
from monok8s.config.sections import hostfiles
from monok8s.model.versions import Version
from monok8s.system import servicelog, services, sysfs
from monok8s.system.machine import Machine

SCRIPTS = Path("/etc/init.d")
LAUNCHES = paths.RUN / "services"
# OpenRC starts a program again one second after its exit.
_STEADY = 5
_PATIENCE = 20
_name = schema.matching(r"[a-z0-9][a-z0-9-]{0,39}", "a name of small letters, digits and hyphens", "iscsid")


class Service(Document, frozen=True, kw_only=True):
    command: tuple[str, ...]
    env: dict[str, str] = {}
    restart_on: tuple[str, ...] = ()


def _command(value: object) -> list[str]:
    if not isinstance(value, list) or not all(str(first).startswith("/") for first in value[:1]):
        raise schema.Invalid("is not a list that starts with a program's full path", "write it as in [/bin/name, -f]")
    return list(schema.list_of(schema.text)(value))


_FIELDS = {"command": _command, "env": settings.environment, "restartOn": schema.list_of(hostfiles.path_in_etc)}


def _wanted(spec: NodeSpec) -> dict[str, Service]:
    return spec.get("host.services", dict[str, Service], {})


def _unit(name: str) -> str:
    """Its name for OpenRC, which none of the release's services has."""
    return f"host-{_name(name)}"


def _files(spec: NodeSpec, name: str) -> list[File]:
    """The command is in no script, so no shell reads it."""
    service = _wanted(spec)[name]
    read = documents.encode([hostfiles.wanted(spec).get(path) for path in service.restart_on])
    script = f"""\
#!/usr/sbin/openrc-run
# Its files: {hashlib.sha256(read).hexdigest()[:6]}
command=/usr/local/bin/ctl
command_args="settings service {name}"
. /usr/lib/monok8s/supervised.sh
"""
    launch = File(LAUNCHES / f"{name}.json", documents.encode(service).decode(), 0o600)
    return [launch, File(SCRIPTS / _unit(name), script, 0o700)]


def become(name: str) -> NoReturn:
    if not (service := files.load(LAUNCHES / f"{_name(name)}.json", Service)):
        raise Failure(f"the settings have no service {name}")
    files.write(LAUNCHES / f"{name}.pid", str(os.getpid()))
    os.execve(service.command[0], service.command, {"PATH": os.environ["PATH"], "HOME": "/root"} | service.env)


def _process(name: str) -> int | None:
    with suppress(ProcessLookupError):
        if pid := sysfs.number(LAUNCHES / f"{name}.pid"):
            os.kill(pid, 0)
            return pid
    return None


def _require_steady(names: list[str]) -> None:
    """Returns once each has kept one process for a while."""
    start = time.monotonic()
    seen: dict[str, tuple[int | None, float]] = dict.fromkeys(names, (None, start))
    while unsteady := [name for name, (_, since) in seen.items() if time.monotonic() - since < _STEADY]:
        if time.monotonic() - start > _PATIENCE:
            said = "".join(f": {line}" for line in servicelog.since(_unit(unsteady[0]), 0)[-1:])
            raise Failure(f"the service {unsteady[0]} exits, where it must stay in the foreground{said}")
        time.sleep(0.5)
        for name in names:
            if not (pid := _process(name)) or pid != seen[name][0]:
                seen[name] = (pid, time.monotonic())


def _drop(kept: dict[str, Service]) -> None:
    for launch in sorted(LAUNCHES.glob("*.json")):
        if (name := launch.stem) not in kept:
            if (script := SCRIPTS / _unit(name)).exists():
                services.stop(_unit(name))
            for file in (script, launch.with_suffix(".pid"), launch):
                file.unlink(missing_ok=True)


class Services(Section):
    keys = {"host.services": schema.map_of(schema.record(_FIELDS, "command"), _name)}
    follows = ("host.files",)

    def validate(self, spec: NodeSpec, version: Version) -> Iterator[Fault]:
        for name, service in _wanted(spec).items():
            for index, path in enumerate(service.restart_on):
                if path not in hostfiles.wanted(spec):
                    place = ("host", "services", name, "restartOn", index)
                    yield Fault(place, "is not in host.files", "add it there, or remove it here")

    def describe(self, before: Object, after: Object) -> list[str]:
        old, new = (at(values, "host.services") or {} for values in (before, after))
        lines = []
        for name in old | new:
            verb = "restarts" if name in old and name in new else "starts" if name in new else "stops"
            changed = settings.changes(old.get(name), new.get(name), f"host.services.{name}")
            lines += [f"{line} ({verb} the service {name})" for line in changed]
            for path in () if changed else new[name].get("restartOn", ()):
                if (at(before, "host.files") or {}).get(path) != (at(after, "host.files") or {}).get(path):
                    lines.append(f"host.services.{name}: {path} changes (restarts the service {name})")
        return lines

    def watches(self, before: NodeSpec, after: NodeSpec) -> Watch:
        return Watch.KUBELET | Watch.NODE_DNS | Watch.POD_DNS if _wanted(after) else Watch.NOTHING

    def _lacking(self, spec: NodeSpec) -> list[str]:
        brought = {path for path, text in hostfiles.wanted(spec).items() if text.permissions & 0o100}
        programs = {name: service.command[0] for name, service in _wanted(spec).items()}
        return [
            f"{program} of the service {name} is no program on the node; bring it with image.packages or image.overlay"
            for name, program in programs.items()
            if program not in brought and not (Path(program).is_file() and os.access(program, os.X_OK))
        ]

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        if lacking := self._lacking(spec):
            raise Failure(". ".join(lacking))

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        _drop(_wanted(spec))
        for name in _wanted(spec):
            if any([file.put() for file in _files(spec, name)]):  # noqa: C419 (each must be put)
                services.stop(_unit(name))
            services.start(_unit(name))
        # A later release may lack a program.
        self.check(machine, spec)

    def confirm(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        _require_steady(list(_wanted(spec)))

    def drift(self, machine: Machine, spec: NodeSpec) -> Iterator[str | None]:
        for name in _wanted(spec):
            yield from map(File.drift, _files(spec, name))
            if not _process(name):
                yield f"the service {name} is not running"

    def remove(self, machine: Machine) -> None:
        _drop({})
