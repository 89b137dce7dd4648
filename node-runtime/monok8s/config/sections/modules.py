"""The kernel's modules."""

import logging
from collections.abc import Iterable

from monok8s.base import documents, files, paths, schema
from monok8s.base.errors import Failure
from monok8s.base.process import succeeds
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.rules.vitals import Watch
from monok8s.config.section import Section
from monok8s.system import kernel
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
# Those that this section has loaded, and so may unload.
LOADED = paths.RUN / "modules.json"
_name = schema.matching(r"\w[\w-]{0,54}", "a module's name", "nfs; its options go into a file in /etc/modprobe.d")


def _wanted(spec: NodeSpec) -> list[str]:
    return spec.get("host.kernelModules", list[str], [])


def _loaded() -> list[str]:
    return files.load(LOADED, list[str]) or []


def _unload(kept: list[str]) -> None:
    for name in reversed([name for name in _loaded() if name not in kept]):
        if not succeeds("modprobe", "--remove", name):
            log.warning("warning: the module %s is in use, and stays until the next boot", name)
        files.write(LOADED, documents.encode([other for other in _loaded() if other != name]))


def _load(machine: Machine, name: str) -> str | None:
    if kernel.is_loaded(name):
        return None
    cause = kernel.load_module(machine.release.board, name)
    # One that is built in may have no entry in /sys.
    if not cause and kernel.is_loaded(name) and name not in _loaded():
        files.write(LOADED, documents.encode([*_loaded(), name]))
    return cause


def _require(causes: Iterable[str | None]) -> None:
    if found := list(filter(None, causes)):
        raise Failure(". ".join(found))


class KernelModules(Section):
    keys = {"host.kernelModules": schema.list_of(_name, 64)}

    def watches(self, before: NodeSpec, after: NodeSpec) -> Watch:
        return Watch.KUBELET

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        _require(kernel.load_module(machine.release.board, name, "--dry-run") for name in _wanted(spec))

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        _unload(_wanted(spec))
        _require(_load(machine, name) for name in _wanted(spec))

    def drift(self, machine: Machine, spec: NodeSpec) -> Iterable[str]:
        return [f"the module {name} was unloaded" for name in _loaded() if not kernel.is_loaded(name)]

    def remove(self, machine: Machine) -> None:
        _unload([])
