"""Puts the control plane's settings into kubeadm's configuration, and from there into a static pod's manifest.

Each program gets a variable that lists what came from the settings. kubeadm carries it through upgrades, joins and
restores, so every control plane can tell those flags from the ones that were added by hand.
"""

import hashlib
import re
from collections.abc import Mapping

from monok8s.base import documents
from monok8s.base.documents import Document
from monok8s.config.rules.componentflags import FILES, PROGRAMS, Component
from monok8s.config.rules.settings import Object
from monok8s.config.rules.spec import NodeSpec
from monok8s.kube.rules import staticpod

_VARIABLE = "MONOK8S_SETTINGS"
_VOLUME = "monok8s-files"
# kubeadm gives etcd no further volume, but mounts the directory above this one.
_ETCD_FILES = "/etc/kubernetes/pki/etcd/files"
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe", "ports")


class Marker(Document, frozen=True, kw_only=True):
    flags: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    # Of the files' content, so that a change to one restarts the program.
    digest: str = ""
    names: tuple[str, ...] = ()


class Program(Document, frozen=True, kw_only=True):
    """One program's settings, with the paths that they have on a node."""

    flags: dict[str, str] = {}
    files: dict[str, str] = {}
    # For the API server's certificate.
    names: tuple[str, ...] = ()

    @property
    def marker(self) -> Marker:
        digest = hashlib.sha256(documents.encode(self.files)).hexdigest()[:12] if self.files else ""
        return Marker(flags=tuple(sorted(self.flags)), files=tuple(sorted(self.files)), digest=digest, names=self.names)


def programs(spec: NodeSpec) -> dict[str, Program]:
    found = {}
    for key in PROGRAMS:
        given, directory = spec.get(key, Component, Component()), _ETCD_FILES if key == "etcd" else FILES
        found[key] = Program(
            flags={flag: value.replace(f"{FILES}/", f"{directory}/") for flag, value in given.extra_args.items()},
            files={f"{directory}/{name}": text.content for name, text in given.files.items()},
            names=spec.get("certSANs", tuple[str, ...], ()) if key == "apiServer" else (),
        )
    return found


def _marker(variables: list[Object] | None) -> Marker:
    found = [variable.get("value", "") for variable in variables or () if variable["name"] == _VARIABLE]
    return documents.decode(found[0], Marker, f"the variable {_VARIABLE}") if found else Marker()


def marker_of(pod: Object) -> Marker:
    return _marker(pod["spec"]["containers"][0].get("env"))


def in_force(pod: Object) -> Program:
    """What the manifest has from the settings, apart from the files' content."""
    marker, flags = marker_of(pod), staticpod.flags(pod)
    own = {flag: flags[flag] for flag in marker.flags if flag in flags}
    return Program(flags=own, files=dict.fromkeys(marker.files, ""), names=marker.names)


def has(pod: Object, wanted: Program) -> bool:
    return marker_of(pod) == wanted.marker and in_force(pod).flags == wanted.flags


def _replaced(entries: list[Object] | None, names: set[str], added: list[Object]) -> list[Object]:
    return [*(entry for entry in entries or () if entry["name"] not in names), *added]


def _with_program(part: Object, key: str, wanted: Program, own_names: tuple[str, ...]) -> Object:
    old = _marker(part.get("extraEnvs"))
    flags = [{"name": name, "value": value} for name, value in sorted(wanted.flags.items())]
    variable = {"name": _VARIABLE, "value": documents.encode(wanted.marker).decode()}
    volume = {"name": _VOLUME, "hostPath": FILES, "mountPath": FILES, "readOnly": True, "pathType": "DirectoryOrCreate"}
    changed: Object = {
        "extraArgs": _replaced(part.get("extraArgs"), {*old.flags, *wanted.flags}, flags),
        "extraEnvs": _replaced(part.get("extraEnvs"), {_VARIABLE}, [variable] * (wanted != Program())),
    }
    if key != "etcd":
        changed["extraVolumes"] = _replaced(part.get("extraVolumes"), {_VOLUME}, [volume] * bool(wanted.files))
    if key == "apiServer":
        changed["certSANs"] = certificate_names(part.get("certSANs") or [], old, wanted, own_names)
    return {name: value for name, value in (part | changed).items() if value or name not in changed}


def certificate_names(present: list[str], old: Marker, wanted: Program, own: tuple[str, ...]) -> list[str]:
    """`own` are those that the node needs, even if a user has listed one and removed it again."""
    return list(dict.fromkeys([*(name for name in present if name in own or name not in old.names), *wanted.names]))


def configured(cluster: Object, wanted: Mapping[str, Program], own_names: tuple[str, ...]) -> Object:
    """The ClusterConfiguration, with these settings in place of any earlier ones."""
    parts = {key: cluster.get(key) or {} for key in PROGRAMS} | {"etcd": cluster["etcd"]["local"]}
    new = {key: _with_program(part, key, wanted[key], own_names) for key, part in parts.items()}
    return cluster | new | {"etcd": {"local": new["etcd"]}}


def patched(live: Object, old: Object, new: Object, wanted: Program) -> Object:
    """Changes a manifest as kubeadm's would change from `old` to `new`, so that what was typed into it stays."""
    before, after = staticpod.flags(old), staticpod.flags(new)
    differing = {flag for flag in before | after if before.get(flag) != after.get(flag)} | wanted.flags.keys()
    live = staticpod.with_flags(live, {flag: after.get(flag) for flag in sorted(differing)})
    (first, *others), was, now = live["spec"]["containers"], old["spec"]["containers"][0], new["spec"]["containers"][0]

    def taken(own: Object, rendered: Object, field: str, name: str) -> Object:
        added = [entry for entry in rendered.get(field, ()) if entry["name"] == name]
        rest = {key: value for key, value in own.items() if key != field}
        return rest | ({field: entries} if (entries := _replaced(own.get(field), {name}, added)) else {})

    first = taken(taken(first, now, "env", _VARIABLE), now, "volumeMounts", _VOLUME)
    first |= {field: now.get(field) for field in _PROBES if now.get(field) != was.get(field)}
    return live | {"spec": taken(live["spec"], new["spec"], "volumes", _VOLUME) | {"containers": [first, *others]}}


def last_words(lines: list[str]) -> str:
    """Why a program has exited, from its output."""
    complaints = [line for line in lines if re.search(r"(?i)error|fatal|fail|invalid|panic|unknown|not defined", line)]
    return (complaints or lines or ["it has logged nothing"])[-1][:600]
