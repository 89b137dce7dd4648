"""A stack's keys, format 1. Each Ed25519 key is kept as its 32-byte seed."""

import base64
import hashlib
import hmac
import secrets
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace

from monok8s.base import documents, files, schema
from monok8s.base.documents import Document, Record
from monok8s.base.errors import Failure
from monok8s.install.rules.install import Encryption

MAX_SIZE = 64 * 1024
_Seed = Annotated[bytes, Meta(min_length=32, max_length=32)]


class KeyPair(NamedTuple):
    private: str
    public: str

    @classmethod
    def of(cls, seed: bytes) -> Self:
        key = Ed25519PrivateKey.from_private_bytes(seed)
        encoding, unencrypted = serialization.Encoding, serialization.NoEncryption()
        private = key.private_bytes(encoding.PEM, serialization.PrivateFormat.OpenSSH, unencrypted)
        public = key.public_key().public_bytes(encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        return cls(private.decode(), public.decode())

    @property
    def fingerprint(self) -> str:
        """As OpenSSH prints it."""
        digest = hashlib.sha256(base64.b64decode(self.public.split()[1])).digest()
        return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


class Earlier(Record, frozen=True, kw_only=True):
    access_seed: _Seed
    host_seed: _Seed


class SecureBootKey(Record, frozen=True, kw_only=True):
    """An RSA key and its certificate, in DER."""

    key: bytes
    certificate: bytes


class StackKeys(Document, frozen=True, kw_only=True):
    stack_id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    access_seed: _Seed
    release_seed: _Seed
    # Every host key derives from this, so adding a device changes no stored secret.
    host_seed: _Seed
    # What rotations have replaced, the latest first. Backups of those days need it.
    earlier: tuple[Earlier, ...] | UnsetType = UNSET
    # No rotation replaces it, since each machine's firmware has its certificate.
    secure_boot: SecureBootKey | UnsetType = UNSET

    @classmethod
    def generate(cls) -> Self:
        access, release, host = (secrets.token_bytes(32) for _ in range(3))
        return cls(stack_id=secrets.token_hex(8), access_seed=access, release_seed=release, host_seed=host)

    def rotated(self) -> Self:
        earlier = (Earlier(access_seed=self.access_seed, host_seed=self.host_seed), *(self.earlier or ()))
        return replace(self.generate(), stack_id=self.stack_id, earlier=earlier, secure_boot=self.secure_boot)

    @property
    def former(self) -> list[Self]:
        return [replace(self, access_seed=each.access_seed, host_seed=each.host_seed) for each in self.earlier or ()]

    @property
    def access(self) -> KeyPair:
        return KeyPair.of(self.access_seed)

    @property
    def release(self) -> KeyPair:
        return KeyPair.of(self.release_seed)

    @property
    def installer(self) -> KeyPair:
        return KeyPair.of(hmac.digest(self.host_seed, b"installer", "sha256"))

    def host(self, device: str) -> KeyPair:
        return KeyPair.of(hmac.digest(self.host_seed, f"device {device}".encode(), "sha256"))

    def rescue(self, device: str) -> KeyPair:
        """The host key of a device with encrypted data, for as long as that is not open."""
        return KeyPair.of(hmac.digest(self.host_seed, f"rescue {device}".encode(), "sha256"))

    def recovery(self, device: str) -> str:
        return hmac.digest(self.host_seed, f"recovery {device}".encode(), "sha256").hex()

    def encryption(self, device: str) -> Encryption:
        earlier = tuple(each.recovery(device) for each in self.former)
        return Encryption(
            recovery_key=self.recovery(device), rescue_key=self.rescue(device).private, earlier_keys=earlier
        )


def parse(data: bytes, what: str) -> StackKeys:
    try:
        if len(data) > MAX_SIZE:
            raise Failure(f"{what} is larger than {MAX_SIZE // 1024} KiB")
        return schema.read(documents.from_json(data, what), StackKeys, what, closed=False)
    except Failure as failure:
        raise Failure(f"{failure}. Give the file that `monok8s keys export` wrote, or `keys new`") from None


def read(file: Path) -> StackKeys:
    return parse(files.head(file, MAX_SIZE), str(file))
