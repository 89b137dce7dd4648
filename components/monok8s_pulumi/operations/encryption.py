"""Reads what an API server has encrypted in etcd, with the keys of its EncryptionConfiguration."""

import base64
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import nacl.exceptions
import nacl.secret
import yaml
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import ciphers, padding
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

PREFIX = b"k8s:enc:"
KMS_PREFIX = PREFIX + b"kms:"
# Protobuf, JSON and CBOR. CBC has no checksum, so this is how a wrong key shows.
_OBJECT = (b"k8s\0", b"{", b"\xd9\xd9\xf7")


def _aescbc(secret: bytes, data: bytes, _: str) -> bytes:
    cipher = ciphers.Cipher(ciphers.algorithms.AES(secret), ciphers.modes.CBC(data[:16])).decryptor()
    unpad = padding.PKCS7(128).unpadder()
    return unpad.update(cipher.update(data[16:]) + cipher.finalize()) + unpad.finalize()


def _aesgcm(secret: bytes, data: bytes, key: str) -> bytes:
    return AESGCM(secret).decrypt(data[:12], data[12:], key.encode(errors="surrogateescape"))


def _secretbox(secret: bytes, data: bytes, _: str) -> bytes:
    return nacl.secret.SecretBox(secret).decrypt(data)


_CIPHERS: dict[str, Callable[[bytes, bytes, str], bytes]] = {
    "aescbc": _aescbc,
    "aesgcm": _aesgcm,
    "secretbox": _secretbox,
}


class Keys:
    def __init__(self, entries: list[dict[str, Any]]) -> None:
        providers = [item for entry in entries for provider in entry["providers"] for item in provider.items()]
        self._secrets = [
            (f"k8s:enc:{kind}:v1:{key['name']}:".encode(), _CIPHERS[kind], base64.b64decode(key["secret"]))
            for kind, options in providers
            if kind in _CIPHERS
            for key in options["keys"]
        ]
        self._has_kms = any(kind == "kms" for kind, _ in providers)
        # Without the provider `identity`, an API server refuses what was stored before it began to encrypt.
        self._never_plain = tuple(
            f"/registry/{resource}/"
            for entry in entries
            if not any("identity" in provider for provider in entry["providers"])
            for resource in entry["resources"]
        )

    def read(self, key: str, value: bytes) -> bytes | None:
        """None if an API server could not. What only a KMS plugin can open is returned as it is."""
        if not value.startswith(PREFIX):
            return None if key.startswith(self._never_plain) else value
        if value.startswith(KMS_PREFIX):
            return value if self._has_kms else None
        for prefix, decrypt, secret in self._secrets:
            with suppress(ValueError, InvalidTag, nacl.exceptions.CryptoError):
                if value.startswith(prefix) and (plain := decrypt(secret, value[len(prefix) :], key)).startswith(
                    _OBJECT
                ):
                    return plain
        return None


def keys_in(content: bytes) -> Keys | None:
    """None for any other file."""
    with suppress(yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError):
        if b"EncryptionConfig" in content:
            return Keys(yaml.safe_load(content)["resources"])
    return None
