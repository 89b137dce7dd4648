"""A backup file: the archive of a snapshot and its keys, encrypted with age."""

import hashlib
import io
import tarfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyrage  # type: ignore[import-untyped]
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from msgspec.structs import replace

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s.etcd.rules import archive, bolt, controlplane_files
from monok8s.etcd.rules.backups import PKI_FILES, Contents
from monok8s.etcd.rules.controlplane_files import Extras, File
from monok8s_pulumi.workstation import authorizedkeys
from monok8s_pulumi.workstation.keys import StackKeys

# etcd's own limit.
MAX_SIZE = 8 << 30
_MAX_PEM = 64 * 1024
_AGE = b"age-encryption.org/v1\n"
_BOLT_MAGIC = bolt.MAGIC.to_bytes(4, "little")


class Backup(NamedTuple):
    snapshot: bytes
    pki: dict[str, bytes]
    extras: Extras | None = None

    def __repr__(self) -> str:
        return "a backup"

    @property
    def contents(self) -> Contents:
        digest = hashlib.sha256(self.snapshot).hexdigest()
        return Contents(size=len(self.snapshot), sha256=digest, pki=self.pki, extras=self.extras)


def received(stream: bytes) -> Backup:
    """What `ctl backup send` printed."""
    head, _, snapshot = stream.partition(b"\n")
    contents = documents.decode(head, Contents, "the backup")
    if (backup := Backup(snapshot, contents.pki, contents.extras)).contents != contents:
        raise Failure("the snapshot was cut off or changed on its way; try again")
    return backup


def sealed(backup: Backup, public_keys: Iterable[str]) -> bytes:
    plain = io.BytesIO()
    archive.write(plain, io.BytesIO(backup.snapshot), len(backup.snapshot), backup.pki, backup.extras)
    recipients = []
    for line in map(authorizedkeys.parse, public_keys):
        if line and line.may_read_backups:
            # age takes Ed25519 and RSA keys only.
            with suppress(pyrage.RecipientError):
                recipients.append(pyrage.ssh.Recipient.from_str(line.key))
    return bytes(pyrage.encrypt(plain.getvalue(), recipients))


def opened(data: bytes, keys: StackKeys, what: str) -> Backup:
    if not data.startswith(_AGE):
        raise Failure(f"{what} is not from `monok8s backup`; give a plain snapshot with --snapshot and --pki")
    try:
        private = (each.access.private.encode() for each in (keys, *keys.former))
        plain = pyrage.decrypt(data, list(map(pyrage.ssh.Identity.from_buffer, private)))
    except (pyrage.DecryptError, OSError) as error:
        if "No matching keys" in str(error):
            raise Failure(f"{what} was made with other keys; `monok8s keys import` those of its stack") from None
        raise Failure(f"{what} is cut off or damaged; use another backup") from None
    try:
        with tarfile.open(fileobj=io.BytesIO(plain), mode="r:") as tar:
            members = {
                member.name: File(content=stream.read(), mode=member.mode & 0o777)
                for member in tar
                if member.isfile() and (stream := tar.extractfile(member))
            }
        extras = documents.decode(members[archive.MARK].content, archive.Mark, what).extras
        added = {name.removeprefix("files"): file for name, file in members.items() if name.startswith("files/")}
        pki = {name: members[f"pki/{name}"].content for name in PKI_FILES if f"pki/{name}" in members}
        return Backup(members[archive.SNAPSHOT].content, pki, extras and replace(extras, files=added))
    except (tarfile.TarError, KeyError):
        raise Failure(f"{what} is encrypted for this stack, but is not from `monok8s backup`") from None


def write(file: Path, backup: Backup, keys: StackKeys, other_readers: Iterable[str]) -> None:
    """Writes it encrypted for the stack's key and for these public keys, and reads it back."""
    files.write_chunks(file, [sealed(backup, [keys.access.public, *other_readers])], 0o600)
    if opened(file.read_bytes(), keys, str(file)) != backup:
        raise Failure(f"{file} does not read back as it was written; write it to another disk")


def content(file: Path, limit: int = MAX_SIZE) -> bytes:
    if not file.is_file():
        raise Failure(f"there is no file {file}; correct the path")
    if file.stat().st_size > limit:
        raise Failure(f"{file} is larger than {limit // 1024} KiB, so it is no part of a backup")
    return file.read_bytes()


def _require_pair(directory: Path, pki: dict[str, bytes], public: str) -> None:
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
        raise Failure(f"{directory / public} or its key is not plain PEM; copy both from /etc/kubernetes/pki") from None
    if key != named:
        raise Failure(f"{directory / private} is not the key of {public}; copy both from the same control plane")


def has_key_of(backup: Backup, authority: str) -> bool:
    with suppress(KeyError, ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_pem_private_key(backup.pki["ca.key"], None).public_key()
        return any(key == each.public_key() for each in x509.load_pem_x509_certificates(authority.encode()))
    return False


def _extras_in(top: Path, on_node: str) -> Extras:
    """Another distribution's static pods stay behind."""
    listing = {f"{on_node}/{file.relative_to(top)}": file for file in top.rglob("*") if file.is_file()}

    def read(path: str) -> File | None:
        if path not in listing:
            return None
        with listing[path].open("rb") as stream:
            return File(content=stream.read(controlplane_files.MAX_FILE + 1))

    found = controlplane_files.gather(listing, read)
    return replace(found, files=controlplane_files.without_static_pods(found.files))


def plain(snapshot: Path, directory: Path) -> Backup:
    """From any kubeadm cluster. The directory is its /etc/kubernetes/pki, or the one above that."""
    above = (directory / "pki/ca.crt").exists()
    directory = directory / "pki" if above else directory
    texts = {name: documents.as_text(content(directory / name, _MAX_PEM)) for name in PKI_FILES}
    pki = {name: text.replace("\r\n", "\n").encode() for name, text in texts.items()}
    for public in (name for name in PKI_FILES if not name.endswith(".key")):
        _require_pair(directory, pki, public)
    if (data := content(snapshot))[16:20] != _BOLT_MAGIC:
        raise Failure(f"{snapshot} is no snapshot of etcd; make one with `etcdctl snapshot save`, and unpack it")
    # Without the manifests, the directory above may be any that the keys were copied into.
    if above and (directory.parent / "manifests/kube-apiserver.yaml").is_file():
        return Backup(data, pki, _extras_in(directory.parent, controlplane_files.DIRECTORY))
    return Backup(data, pki, _extras_in(directory, f"{controlplane_files.DIRECTORY}/pki"))
