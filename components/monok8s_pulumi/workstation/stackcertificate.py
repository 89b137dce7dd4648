"""The certificate with which a stack fetches from its own release repositories."""

import secrets
import ssl
import tempfile
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from monok8s.base import http
from monok8s.release.rules import access as repository
from monok8s_pulumi.workstation.keys import StackKeys


def context(keys: StackKeys) -> ssl.SSLContext:
    """A TLS context with a new in-memory key, certified by the release key, which every device trusts."""
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={n}") for n in (repository.STACK_ISSUER, repository.STACK))
    # A device's clock may be anywhere.
    always = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *always)
    certificate = builder.sign(Ed25519PrivateKey.from_private_bytes(keys.release_seed), None)
    # OpenSSL takes a key from a file alone.
    password = secrets.token_hex(32).encode()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(password))
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(certificate.public_bytes(pem) + private)
        return http.client_context(file.name, password)
