"""Which files of a control plane a backup holds, beside etcd's data."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import PurePosixPath

import yaml

from monok8s.base.documents import Record
from monok8s.kube.rules import staticpod

DIRECTORY = "/etc/kubernetes"
MANIFESTS = f"{DIRECTORY}/manifests"
COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd")
ENCRYPTION_FLAG = "encryption-provider-config"
# All together must fit into one request to a node.
MAX_FILE, _MAX_TOTAL = 1 << 20, 2 << 20
_KUBEADM_MAKES = re.compile(
    rf"{DIRECTORY}/(?:(?:admin|super-admin|controller-manager|scheduler|kubelet|bootstrap-kubelet)\.conf"
    r"|pki/(?:ca|front-proxy-(?:ca|client)|apiserver(?:-etcd-client|-kubelet-client)?)\.(?:crt|key)|pki/sa\.(?:pub|key)"
    rf"|pki/etcd/(?:ca|server|peer|healthcheck-client)\.(?:crt|key)|manifests/(?:{'|'.join(COMPONENTS)})\.yaml)"
)
_TRANSIENT = re.compile(rf"{DIRECTORY}/(?:tmp/.*|monok8s-.*|(?:.*/)?\.[^/]*|.*\.log(?:\.\w+)?)")
_NAMES_A_FILE = re.compile(r"(?!log-file$).*(?:file|config|key|certificate|authority)")


class File(Record, frozen=True, kw_only=True):
    content: bytes
    mode: int = 0o600


class Extras(Record, frozen=True, kw_only=True):
    """What the administrator has added to kubeadm's own files."""

    # By path on the host.
    files: dict[str, File] = {}
    # The path of the API server's EncryptionConfiguration.
    encryption: str = ""
    # Each static pod's flags, so that a restore can report those that kubeadm does not write again.
    flags: dict[str, dict[str, str]] = {}
    too_large: tuple[str, ...] = ()


def is_plain_path(path: str) -> bool:
    return (
        path.startswith("/") and str(PurePosixPath(path)) == path and ".." not in path.split("/") and "\0" not in path
    )


def inputs(flags: Iterable[tuple[str, str]], mounts: list[tuple[str, str]]) -> Iterator[str]:
    """The host's files that those flags name, and that kubeadm does not make."""
    for name, value in flags:
        path = staticpod.on_host(value, mounts)
        if _NAMES_A_FILE.fullmatch(name) and is_plain_path(path) and not _KUBEADM_MAKES.fullmatch(path):
            yield path


def gather(listing: Iterable[str], read: Callable[[str], File | None]) -> Extras:
    """Collects the extra files. `listing` has every file under /etc/kubernetes. `read` may stop after MAX_FILE + 1."""
    named: list[str] = []
    flags, encryption = {}, ""
    for component in COMPONENTS:
        # A broken manifest does not fail the backup: the files that it names in /etc/kubernetes are listed anyway.
        with suppress(yaml.YAMLError, LookupError, TypeError, AttributeError):
            if manifest := read(f"{MANIFESTS}/{component}.yaml"):
                pod = yaml.safe_load(manifest.content)
                flags[component], mounts = staticpod.flags(pod), staticpod.mounts(pod)
                named += inputs(flags[component].items(), mounts)
                encryption = encryption or staticpod.on_host(flags[component].get(ENCRYPTION_FLAG, ""), mounts)
    added = (path for path in sorted(listing) if not _KUBEADM_MAKES.fullmatch(path) and not _TRANSIENT.fullmatch(path))
    files, too_large, room = {}, [], _MAX_TOTAL
    for path in dict.fromkeys(filter(is_plain_path, (encryption, *named, *added))):
        if not (file := read(path)):
            continue
        if len(file.content) > min(MAX_FILE, room):
            too_large.append(path)
        else:
            files[path], room = file, room - len(file.content)
    return Extras(files=files, encryption=encryption, flags=flags, too_large=tuple(too_large))


def without_static_pods(files: Mapping[str, File]) -> dict[str, File]:
    return {path: file for path, file in files.items() if not path.startswith(f"{MANIFESTS}/")}


def for_another_control_plane(extras: Extras) -> Extras:
    """The files for another control plane. Static pods are left out, unless one may be a KMS plugin that it needs."""
    own = extras.files.get(extras.encryption)
    with_kms = own and re.search(rb"\bkms\W*:", own.content)
    return Extras(files=extras.files if with_kms else without_static_pods(extras.files), encryption=extras.encryption)
