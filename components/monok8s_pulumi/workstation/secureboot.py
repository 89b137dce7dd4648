"""Signs a release's boot programs for Secure Boot, in Authenticode's format.

It signs their digests, in this process: the key reaches no file and no container, and no Docker is needed.
"""

import hashlib
import struct
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_der_private_key
from msgspec.structs import replace

from monok8s.release.rules.manifest import Manifest
from monok8s_pulumi.workstation.keys import SecureBootKey

_INTEGER, _OCTETS, _SEQUENCE, _SET, _FIRST_TAG = 0x02, 0x04, 0x30, 0x31, 0xA0
# These are DER: two algorithms with no parameters, four object identifiers, and "a PE file" with no flags or link.
_SHA256 = bytes.fromhex("300d06096086480165030402010500")
_RSA = bytes.fromhex("300d06092a864886f70d0101010500")
_SIGNED_DATA, _CONTENT_TYPE, _DIGEST = (bytes.fromhex(f"06092a864886f70d01{end}") for end in ("0702", "0903", "0904"))
_INDIRECT_DATA = bytes.fromhex("060a2b060104018237020104")
_PE_FILE = bytes.fromhex("3017060a2b06010401823702010f3009030100a004a2028000")
_ONE = bytes((_INTEGER, 1, 1))
# Of the structure that holds a signature in a PE file.
_REVISION, _IS_SIGNED_DATA = 0x200, 2


def generate(stack_id: str) -> SecureBootKey:
    # The one kind of key that all firmware takes.
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name.from_rfc4514_string(f"CN=monok8s {stack_id}")
    always = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *always).sign(key, hashes.SHA256())
    private = key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())
    return SecureBootKey(key=private, certificate=certificate.public_bytes(Encoding.DER))


def _der(tag: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    length = len(body).to_bytes(1 if len(body) < 256 else 2, "big")
    return bytes([tag, *[0x80 + len(length)] * (len(body) >= 128)]) + length + body


def signature(own: SecureBootKey, digest: bytes) -> bytes:
    """It holds no time, so that every workstation makes the same."""
    key, certificate = load_der_private_key(own.key, None), x509.load_der_x509_certificate(own.certificate)
    assert isinstance(key, rsa.RSAPrivateKey)
    content = _PE_FILE + _der(_SEQUENCE, _SHA256, _der(_OCTETS, digest))
    attributes = (
        _der(_SEQUENCE, _CONTENT_TYPE, _der(_SET, _INDIRECT_DATA)),
        _der(_SEQUENCE, _DIGEST, _der(_SET, _der(_OCTETS, hashlib.sha256(content).digest()))),
    )
    signed = key.sign(_der(_SET, *attributes), padding.PKCS1v15(), hashes.SHA256())
    issuer_and_serial = _der(_SEQUENCE, certificate.issuer.public_bytes(), _ONE)
    signer = (_ONE, issuer_and_serial, _SHA256, _der(_FIRST_TAG, *attributes), _RSA, _der(_OCTETS, signed))
    data = (
        _ONE,
        _der(_SET, _SHA256),
        _der(_SEQUENCE, _INDIRECT_DATA, _der(_FIRST_TAG, _der(_SEQUENCE, content))),
        _der(_FIRST_TAG, own.certificate),
        _der(_SET, _der(_SEQUENCE, *signer)),
    )
    whole = _der(_SEQUENCE, _SIGNED_DATA, _der(_FIRST_TAG, _der(_SEQUENCE, *data)))
    return struct.pack("<IHH", 8 + len(whole), _REVISION, _IS_SIGNED_DATA) + whole + bytes(-len(whole) % 8)


def signed(manifest: Manifest, own: SecureBootKey | None) -> Manifest:
    """The manifest with this stack's signatures and no other's. Stacks share the cache."""
    if not (found := manifest.secure_boot):
        return manifest
    signatures = {name: signature(own, digest) for name, digest in found.digests.items()} if own else {}
    mine = replace(found, signatures=signatures, certificate=own.certificate if own else b"")
    return replace(manifest, secure_boot=mine)
