"""The flags and files of the control plane's programs, and the names in the API server's certificate.

These are on the data partition, so what a trial replaces is saved first, for a boot to put back.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import yaml

from monok8s.base import files, paths
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.base.retry import wait
from monok8s.base.schema import Fault
from monok8s.cluster import certificates, kubeadm
from monok8s.config import staticpods
from monok8s.config.rendering import File
from monok8s.config.rules import componentflags, settings
from monok8s.config.rules import controlplane as rules
from monok8s.config.rules.componentflags import FILES, PROGRAMS, Component
from monok8s.config.rules.controlplane import Program
from monok8s.config.rules.settings import Object
from monok8s.config.rules.spec import NodeSpec, at
from monok8s.config.rules.vitals import Watch
from monok8s.config.section import Section
from monok8s.etcd import client as etcd
from monok8s.etcd.rules import quorum
from monok8s.model.versions import Version
from monok8s.system.machine import Machine

PLAN = paths.RUN / "control-plane-plan.json"
_RESTARTS = {key: f"the static pod {program}" for key, program in PROGRAMS.items()}
_RESTARTS |= {"etcd": "the static pods etcd and kube-apiserver", "certSANs": _RESTARTS["apiServer"]}
# Content by path. None is no file.
Files = dict[str, str | None]


class Change(Document, frozen=True, kw_only=True):
    """The files that lead to the settings `tried`, or back from them, for each program that must restart."""

    tried: dict[str, Program]
    files: dict[str, Files]


def _on_node(path: str) -> Path:
    return paths.KUBERNETES / Path(path).relative_to("/etc/kubernetes")


def _manifest_path(key: str) -> str:
    return f"/etc/kubernetes/manifests/{PROGRAMS[key]}.yaml"


def _manifest(key: str) -> Object:
    return staticpods.manifest(PROGRAMS[key])


def _is_empty(wanted: dict[str, Program]) -> bool:
    return all(program == Program() for program in wanted.values())


def _differences(key: str, wanted: Program) -> list[str]:
    found = [File(_on_node(path), content, 0o600).drift() for path, content in wanted.files.items()]
    return list(filter(None, found)) + [f"{_manifest_path(key)} was changed"] * (not rules.has(_manifest(key), wanted))


def _own_names(machine: Machine) -> tuple[str, ...]:
    config = machine.config
    return (config.address, config.virtual_ip, config.endpoint.rpartition(":")[0], *config.subject_alt_names)


def _certificate(machine: Machine, cluster: Object, old: rules.Marker, wanted: Program) -> Files:
    names = rules.certificate_names(certificates.names_in("apiserver"), old, wanted, _own_names(machine))
    made = kubeadm.serving_certificate(machine, cluster | {"apiServer": {"certSANs": names}})
    return {f"/etc/kubernetes/pki/{name}": content for name, content in made.items()}


def _plan(machine: Machine, wanted: dict[str, Program]) -> Change:
    """Works the change out, and refuses it if a program or etcd's quorum could not take it."""
    if not (changed := [key for key in PROGRAMS if _differences(key, wanted[key])]):
        return Change(tried=wanted, files={})
    quorum.require_quorum_without(quorum.voters(etcd.members()), machine.config.name)
    live, own = {key: _manifest(key) for key in PROGRAMS}, _own_names(machine)
    cluster = kubeadm.configuration_of_node(machine)
    before = {key: rules.in_force(pod) for key, pod in live.items()}
    old, new = (kubeadm.manifests(machine, rules.configured(cluster, each, own)) for each in (before, wanted))
    kept = {path for program in wanted.values() for path in program.files}
    planned: dict[str, Files] = {}
    for key in changed:
        program, marker = PROGRAMS[key], rules.marker_of(live[key])
        if wanted[key].flags:
            staticpods.require_flags(machine, program, wanted[key].flags)
        planned[key] = {**dict.fromkeys(set(marker.files) - kept), **wanted[key].files}
        if marker.names != wanted[key].names:
            planned[key] |= _certificate(machine, cluster, marker, wanted[key])
        pod = rules.patched(live[key], old[program], new[program], wanted[key])
        planned[key][_manifest_path(key)] = yaml.safe_dump(pod, width=1 << 16)
    return Change(tried=wanted, files=planned)


def _write(given: Files) -> None:
    for path, content in given.items():
        File(_on_node(path), content, 0o644 if path.endswith("pki/apiserver.crt") else 0o600).put()
        if content is None and _on_node(path).parent.exists():
            files.sync_directory(_on_node(path).parent)


def _present(given: Files) -> Files:
    return {path: file.read_text() if (file := _on_node(path)).is_file() else None for path in given}


def _try(machine: Machine, plan: Change) -> None:
    undo: dict[str, Files] = {}
    for key in (key for key in PROGRAMS if key in plan.files):
        undo[key] = _present(plan.files[key])
        files.save(paths.SETTINGS_UNDO, Change(tried=plan.tried, files=undo), 0o600)
        staticpods.restart(machine, PROGRAMS[key], partial(_write, plan.files[key]), on_trial=True)


def _roll_back(machine: Machine, undo: Change) -> None:
    keys = [key for key in PROGRAMS if key in undo.files]
    # All at once, since two programs may share a file, and a restart that fails must leave none behind.
    everything = {path: content for key in reversed(keys) for path, content in undo.files[key].items()}

    def put_back() -> None:
        _write(everything)
        paths.SETTINGS_UNDO.unlink(missing_ok=True)

    for key in keys if paths.BOOTSTRAPPED.exists() else ():
        staticpods.restart(machine, PROGRAMS[key], put_back, on_trial=False)
    put_back()


def _upload(machine: Machine, wanted: dict[str, Program]) -> None:
    cluster = kubeadm.live_configuration()
    if (changed := rules.configured(cluster, wanted, _own_names(machine))) != cluster:
        kubeadm.upload_configuration(machine, changed)


class ControlPlane(Section):
    """With none of its keys set it leaves the node alone, which may have its flags from a join or a restore."""

    keys = {"certSANs": componentflags.certificate_names, **{key: componentflags.component(key) for key in PROGRAMS}}

    def validate(self, spec: NodeSpec, version: Version) -> Iterator[Fault]:
        shared: dict[str, str] = {}
        for key in PROGRAMS:
            yield from componentflags.lacking(key, given := spec.get(key, Component, Component()), version)
            for name, text in given.files.items():
                if shared.setdefault(name, text.content) != text.content:
                    yield Fault((key, "files", name), f"is the name of another file in {FILES}", "rename one")

    def describe(self, before: Object, after: Object) -> list[str]:
        changes = ((key, line) for key in self.keys for line in settings.changes(at(before, key), at(after, key), key))
        return [f"{line} (restarts {_RESTARTS[key]}, and the kubelet)" for key, line in changes]

    def watches(self, before: NodeSpec, after: NodeSpec) -> Watch:
        return Watch.KUBELET

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        if not machine.config.is_control_plane or not paths.BOOTSTRAPPED.exists():
            raise Failure(f"only a control plane that has finished its boot takes {', '.join(self.keys)}")
        files.save(PLAN, _plan(machine, rules.programs(spec)), 0o600)

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        wanted, plan, undo = rules.programs(spec), files.load(PLAN, Change), files.load(paths.SETTINGS_UNDO, Change)
        PLAN.unlink(missing_ok=True)
        if undo:
            _roll_back(machine, undo)
        elif plan and plan.tried == wanted:
            _try(machine, plan)
        elif not _is_empty(wanted) and paths.BOOTSTRAPPED.exists():
            self._repair(machine, wanted)

    def _repair(self, machine: Machine, wanted: dict[str, Program]) -> None:
        try:
            _try(machine, _plan(machine, wanted))
        except Failure:
            if undo := files.load(paths.SETTINGS_UNDO, Change):
                _roll_back(machine, undo)
            raise
        paths.SETTINGS_UNDO.unlink(missing_ok=True)

    def confirm(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        wanted = rules.programs(spec)
        is_ours = self.differs(before, spec) or not _is_empty(wanted)
        if is_ours and paths.BOOTSTRAPPED.exists() and not any(_differences(key, wanted[key]) for key in PROGRAMS):
            wait(partial(_upload, machine, wanted), 60, interval=2)

    def store(self, machine: Machine, spec: NodeSpec) -> None:
        files.remove(paths.SETTINGS_UNDO)

    def drift(self, machine: Machine, spec: NodeSpec) -> list[str]:
        wanted = rules.programs(spec)
        return [] if _is_empty(wanted) else [what for key in PROGRAMS for what in _differences(key, wanted[key])]

    def remove(self, machine: Machine) -> None:
        PLAN.unlink(missing_ok=True)
