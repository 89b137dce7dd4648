"""Chooses what a restore keeps of the kubeadm configuration in its snapshot."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from monok8s.etcd.rules import controlplane_files
from monok8s.etcd.rules.controlplane_files import ENCRYPTION_FLAG
from monok8s.kube.rules import staticpod
from monok8s.model.workloads import Object

CLUSTER = "ClusterConfiguration"
_PARTS = ("apiServer", "controllerManager", "scheduler")
_ADDITIONS = ("extraArgs", "extraVolumes", "extraEnvs")
_OF_A_PART = (*_ADDITIONS, "certSANs", "serverCertSANs", "peerCertSANs")
_OF_THE_CLUSTER = ("featureGates", "encryptionAlgorithm", "certificateValidityPeriod", "proxy")
# They name the machines that the cluster was on.
_ADDRESS_FLAGS = re.compile(
    r"advertise-address|etcd-servers|name|data-dir|initial-.*|(advertise-client|listen-(client|peer))-urls"
)
_VOLUME = "encryption-config"


def _arguments(part: Object) -> list[Object]:
    """A component's extraArgs as a list. Before v1beta4 they were a map."""
    given = part.get("extraArgs") or []
    return [{"name": name, "value": value} for name, value in given.items()] if isinstance(given, dict) else given


def _parts(cluster: Object) -> dict[str, Object]:
    return {name: cluster.get(name) or {} for name in _PARTS} | {"etcd": (cluster.get("etcd") or {}).get("local") or {}}


def _kept_of(part: Object) -> Object:
    arguments = [argument for argument in _arguments(part) if not _ADDRESS_FLAGS.fullmatch(argument["name"])]
    return {key: value for key, value in (part | {"extraArgs": arguments}).items() if key in _OF_A_PART and value}


def kept(cluster: Object) -> Object:
    """The settings that are restored. Versions, images, addresses and subnets come from the stack instead."""
    parts = {name: _kept_of(part) for name, part in _parts(cluster).items()}
    dns = {key: value for key, value in (cluster.get("dns") or {}).items() if key == "disabled"}
    whole = {key: cluster[key] for key in _OF_THE_CLUSTER if cluster.get(key)}
    return whole | parts | {"kind": CLUSTER, "etcd": {"local": parts["etcd"]}, "dns": dns}


def dropped_flags(cluster: Object) -> list[str]:
    names = ((part, argument["name"]) for part, held in _parts(cluster).items() for argument in _arguments(held))
    return [f"{part} --{name}" for part, name in names if _ADDRESS_FLAGS.fullmatch(name)]


def has_additions(cluster: Object) -> bool:
    return any(part.get(key) for part in _parts(cluster).values() for key in _ADDITIONS)


def _mounts(part: Object) -> list[tuple[str, str]]:
    return [(volume["mountPath"], volume["hostPath"]) for volume in part.get("extraVolumes") or []]


def needed_files(cluster: Object) -> Iterator[str]:
    """Yields the host files that the flags name. Files inside a container's image are left out."""
    for part in _parts(cluster).values():
        mounts = _mounts(part)
        sources = [controlplane_files.DIRECTORY, *(outside for _, outside in mounts)]
        named = controlplane_files.inputs(
            ((argument["name"], argument["value"]) for argument in _arguments(part)), mounts
        )
        yield from (path for path in named if any(map(PurePosixPath(path).is_relative_to, sources)))


def encryption_flag(cluster: Object) -> str | None:
    return {each["name"]: each["value"] for each in _arguments(cluster.get("apiServer") or {})}.get(ENCRYPTION_FLAG)


def with_encryption(cluster: Object, path: str) -> Object:
    """Adds the API server's flag for that EncryptionConfiguration, in place of any other."""
    server = cluster.get("apiServer") or {}
    arguments = _arguments(server)
    if path in [staticpod.on_host(a["value"], _mounts(server)) for a in arguments if a["name"] == ENCRYPTION_FLAG]:
        return cluster
    others = [argument for argument in arguments if argument["name"] != ENCRYPTION_FLAG]
    server = server | {"extraArgs": [*others, {"name": ENCRYPTION_FLAG, "value": path}]}
    # kubeadm mounts that directory by itself.
    if not path.startswith(f"{controlplane_files.DIRECTORY}/pki/"):
        volumes = [v for v in server.get("extraVolumes") or [] if v["name"] != _VOLUME and v["mountPath"] != path]
        own = {"name": _VOLUME, "hostPath": path, "mountPath": path, "readOnly": True, "pathType": "File"}
        server["extraVolumes"] = [*volumes, own]
    return cluster | {"apiServer": server}


def _merged(saved: Object, ours: Object) -> Object:
    merged = saved | ours
    for key in saved.keys() & ours.keys():
        if isinstance(saved[key], dict) and isinstance(ours[key], dict):
            merged[key] = _merged(saved[key], ours[key])
        elif key == "certSANs":
            merged[key] = list(dict.fromkeys([*ours[key], *saved[key]]))
        elif key == "mode":
            # For kube-proxy, ours is only the default.
            merged[key] = saved[key] or ours[key]
    return merged


def merged(ours: list[Object], saved: list[Object]) -> list[Object]:
    """Merges each document for `kubeadm init` over the saved one of its kind."""
    by_kind = {document["kind"]: document for document in saved}
    return [_merged(by_kind.get(document["kind"], {}), document) for document in ours]
