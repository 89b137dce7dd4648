"""The keys with which the API server encrypts Secrets, and the EncryptionConfiguration that holds them."""

import base64
import hashlib
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

import yaml

from monok8s.base.documents import Document, Record
from monok8s.etcd.rules.controlplane_files import DIRECTORY

# kubeadm mounts this directory by itself.
FILE = f"{DIRECTORY}/pki/monok8s-encryption.yaml"
SECRETS = b"/registry/secrets/"
_NAME = re.compile(r"monok8s-([0-9]{1,9})-([0-9a-f]{8})")
_FINISHED = "# Every Secret is encrypted with this key.\n"


def _checksum(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:8]


class Key(Record, frozen=True, kw_only=True):
    # Higher for a later key.
    number: int
    secret: str

    def __repr__(self) -> str:
        return self.name

    @classmethod
    def after(cls, earlier: Iterable[Self]) -> Self:
        number = max((key.number for key in earlier), default=0) + 1
        return cls(number=number, secret=base64.b64encode(secrets.token_bytes(32)).decode())

    @property
    def name(self) -> str:
        return f"monok8s-{self.number}-{_checksum(self.secret)}"

    @property
    def prefix(self) -> bytes:
        """Of each value in etcd that it has encrypted."""
        return f"k8s:enc:secretbox:v1:{self.name}:".encode()


class Keyring(Document, frozen=True, kw_only=True):
    """An API server also reads Secrets that are not encrypted, whatever its keys."""

    # None while Secrets are written in the clear.
    writes: Key | None = None
    also_reads: tuple[Key, ...] = ()
    # etcd holds no Secret in another form than that of `writes`.
    finished: bool = False

    @classmethod
    def of(cls, keys: Iterable[Key], writes: Key | None) -> Self:
        return cls(writes=writes, also_reads=tuple(sorted(set(keys) - {writes}, key=lambda key: key.name)))

    @property
    def keys(self) -> tuple[Key, ...]:
        return (self.writes, *self.also_reads) if self.writes else self.also_reads

    def covers(self, other: Self) -> bool:
        """Whether an API server that runs with this one does all that `other` asks."""
        return self.writes == other.writes and set(other.keys) <= set(self.keys)

    def text(self) -> str:
        box: dict[str, Any] = {"secretbox": {"keys": [{"name": key.name, "secret": key.secret} for key in self.keys]}}
        providers = [box, {"identity": {}}] if self.writes else [{"identity": {}}, box]
        head = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
        entry = {"resources": ["secrets"], "providers": providers}
        return _FINISHED * self.finished + yaml.safe_dump(head | {"resources": [entry]})


class State(Document, frozen=True, kw_only=True):
    """Of one control plane."""

    # The user has given it an EncryptionConfiguration of their own.
    is_users: bool = False
    keyring: Keyring | None = None
    # Its manifest names the file.
    in_use: bool = False
    # Its API server has been started since the file last gained something.
    loaded: bool = False

    @property
    def finished(self) -> bool:
        return bool(self.keyring and self.keyring.finished and self.loaded)


def _providers(content: bytes) -> list[dict[str, Any]]:
    return [provider for entry in yaml.safe_load(content)["resources"] for provider in entry["providers"]]


def _boxed(providers: list[dict[str, Any]]) -> list[tuple[str, str]]:
    return [(key["name"], key["secret"]) for each in providers for key in each.get("secretbox", {}).get("keys", ())]


_MALFORMED = (yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError)


def parse(content: bytes) -> Keyring | None:
    """None if someone else has written or changed the file."""
    with suppress(*_MALFORMED):
        providers = _providers(content)
        keys = [Key(number=int(name.split("-")[1]), secret=secret) for name, secret in _boxed(providers)]
        writes = keys.pop(0) if "secretbox" in providers[0] else None
        keyring = Keyring(writes=writes, also_reads=tuple(keys), finished=content.startswith(_FINISHED.encode()))
        return keyring if yaml.safe_load(keyring.text()) == yaml.safe_load(content) else None
    return None


def is_intact(content: bytes, copy: bytes) -> bool:
    """A user's edit is no damage, since going back to the copy would drop their key. Ours carry a checksum."""
    with suppress(*_MALFORMED):
        providers = _providers(content)
        named = [(_NAME.fullmatch(name), secret) for name, secret in _boxed(providers)]
        is_cut = copy.startswith(content) and content.strip() != copy.strip()
        return bool(providers) and not is_cut and all(not ours or ours[2] == _checksum(key) for ours, key in named)
    return False


def stale_writes(key: Key) -> re.Pattern[bytes]:
    """Matches a write of a Secret in etcd's log, unless this key has encrypted it."""
    # In protobuf, the name is followed by the value's tag and length.
    name_and_length = re.escape(SECRETS) + rb"[!-~]+\x12[\x80-\xff]{0,3}[\x00-\x7f]"
    return re.compile(name_and_length + rb"(?!" + re.escape(key.prefix) + rb")k8s[\x00:]")
