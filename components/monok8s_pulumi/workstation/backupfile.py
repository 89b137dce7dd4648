"""A backup, format 1: a tar archive of a snapshot of etcd and the cluster's CAs, encrypted with age."""

import hashlib
import io
import re
import tarfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyrage  # type: ignore[import-untyped]
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from monok8s.model import documents
from monok8s.model.backups import PKI_FILES, Contents
from monok8s.model.documents import Document
from monok8s.model.errors import Failure
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.versions import Version
from monok8s_pulumi.workstation import authorizedkeys
from monok8s_pulumi.workstation.keys import StackKeys

# etcd's own limit.
MAX_SIZE = 8 << 30
_MAX_PEM = 64 * 1024
_MARK, _SNAPSHOT = "monok8s-backup.json", "snapshot.db"
_AGE = b"age-encryption.org/v1\n"
_BOLT_MAGIC = (0xED0CDAED).to_bytes(4, "little")
# As kubeadm writes its ConfigMap. The database may hold earlier ones too.
_CONFIGURATION = re.compile(
    rb"kind: ClusterConfiguration\nkubernetesVersion: (v[0-9]+\.[0-9]+\.[0-9]+)\S*\nnetworking:\n"
    rb"  dnsDomain: (\S+)\n(?:  podSubnet: (\S+)\n)?  serviceSubnet: (\S+)\n"
)


class Backup(NamedTuple):
    snapshot: bytes
    pki: dict[str, bytes]

    def __repr__(self) -> str:
        return "a backup"

    @property
    def contents(self) -> Contents:
        return Contents(size=len(self.snapshot), sha256=hashlib.sha256(self.snapshot).hexdigest(), pki=self.pki)

    def require_fit(self, node: NodeConfig, version: Version) -> None:
        found = [[part.decode(errors="replace") for part in parts] for parts in _CONFIGURATION.findall(self.snapshot)]
        if not found:
            raise Failure("the snapshot holds no kubeadm cluster; use one of a cluster that kubeadm formed")
        held, *network = max(found, key=lambda parts: Version.parse(parts[0]))
        if not 0 <= version.minor - Version.parse(held).minor <= 1:
            raise Failure(
                f"the snapshot is of {held}, which {version} cannot open; restore it into a stack of that minor or "
                "the next"
            )
        ours = {"domain": node.cluster_domain, "podSubnet": node.pod_subnet, "serviceSubnet": node.service_subnet}
        for (key, own), theirs in zip(ours.items(), network, strict=True):
            if theirs and theirs != own:
                raise Failure(f"the snapshot's cluster.{key} is {theirs}, not {own}; restore it into a stack with that")


def received(stream: bytes) -> Backup:
    """What `ctl backup send` printed."""
    head, _, snapshot = stream.partition(b"\n")
    contents = documents.decode(head, Contents, "the backup")
    if (backup := Backup(snapshot, contents.pki)).contents != contents:
        raise Failure("the snapshot was cut off or changed on its way; try again")
    return backup


def sealed(backup: Backup, public_keys: Iterable[str]) -> bytes:
    archive = io.BytesIO()
    members = {_MARK: documents.encode(Document()), _SNAPSHOT: backup.snapshot}
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in (members | {f"pki/{name}": pem for name, pem in backup.pki.items()}).items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o600
            tar.addfile(member, io.BytesIO(content))
    recipients = []
    for line in map(authorizedkeys.parse, public_keys):
        if line and line.may_read_backups:
            # age takes Ed25519 and RSA keys only.
            with suppress(pyrage.RecipientError):
                recipients.append(pyrage.ssh.Recipient.from_str(line.key))
    return bytes(pyrage.encrypt(archive.getvalue(), recipients))


def opened(data: bytes, keys: StackKeys, what: str) -> Backup:
    if not data.startswith(_AGE):
        raise Failure(f"{what} is not from `monok8s backup`; give a plain snapshot with --snapshot and --pki")
    try:
        plain = pyrage.decrypt(data, [pyrage.ssh.Identity.from_buffer(keys.access.private.encode())])
    except (pyrage.DecryptError, OSError) as error:
        if "No matching keys" in str(error):
            raise Failure(f"{what} was made with other keys; `monok8s keys import` those of its stack") from None
        raise Failure(f"{what} is cut off or damaged; use another backup") from None
    try:
        with tarfile.open(fileobj=io.BytesIO(plain), mode="r:") as tar:
            members = {
                member.name: stream.read() for member in tar if member.isfile() and (stream := tar.extractfile(member))
            }
        documents.decode(members[_MARK], Document, what)
        return Backup(members[_SNAPSHOT], {name: members[f"pki/{name}"] for name in PKI_FILES})
    except (tarfile.TarError, KeyError):
        raise Failure(f"{what} is encrypted for this stack, but is not from `monok8s backup`") from None


def content(file: Path, limit: int = MAX_SIZE) -> bytes:
    if not file.is_file():
        raise Failure(f"there is no file {file}; correct the path")
    if file.stat().st_size > limit:
        raise Failure(f"{file} is larger than {limit // 1024} KiB, so it is no part of a backup")
    return file.read_bytes()


def _require_pair(folder: Path, pki: dict[str, bytes], public: str) -> None:
    private = f"{public.rpartition('.')[0]}.key"
    try:
        key = serialization.load_pem_private_key(pki[private], None).public_key()
        is_certificate = public.endswith(".crt")
        named = (
            x509.load_pem_x509_certificate(pki[public]).public_key()
            if is_certificate
            else serialization.load_pem_public_key(pki[public])
        )
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise Failure(f"{folder / public} or its key is not plain PEM; copy both from /etc/kubernetes/pki") from None
    if key != named:
        raise Failure(f"{folder / private} is not the key of {public}; copy both from the same control plane")


def plain(snapshot: Path, folder: Path) -> Backup:
    """From any kubeadm cluster. The folder is its /etc/kubernetes/pki, or the one above that."""
    folder = folder / "pki" if (folder / "pki/ca.crt").exists() else folder
    texts = {name: documents.as_text(content(folder / name, _MAX_PEM)) for name in PKI_FILES}
    pki = {name: text.replace("\r\n", "\n").encode() for name, text in texts.items()}
    for public in (name for name in PKI_FILES if not name.endswith(".key")):
        _require_pair(folder, pki, public)
    if (data := content(snapshot))[16:20] != _BOLT_MAGIC:
        raise Failure(f"{snapshot} is no snapshot of etcd; make one with `etcdctl snapshot save`, and unpack it")
    return Backup(data, pki)
