"""Encrypts and signs text with the cluster's CA, whose key only the control planes have."""

from monok8s.base import paths
from monok8s.base.process import run


def _cms(text: str | bytes, *options: str) -> str:
    return run("openssl", "cms", "-binary", *options, stdin=text)


def _as_authority(role: str) -> tuple[str, ...]:
    return (role, str(paths.PKI / "ca.crt"), "-inkey", str(paths.PKI / "ca.key"))


def encrypt(text: str | bytes) -> str:
    return _cms(text, "-encrypt", "-aes-256-gcm", "-outform", "PEM", "-recip", str(paths.PKI / "ca.crt"))


def decrypt(message: str) -> str:
    return _cms(message, "-decrypt", "-inform", "PEM", *_as_authority("-recip"))


def sign(text: str | bytes) -> str:
    return _cms(text, "-sign", "-nodetach", "-nocerts", "-outform", "PEM", *_as_authority("-signer"))


def verified(message: bytes) -> str:
    """The text, if the CA itself has signed it. A certificate that the CA has issued does not count."""
    return _cms(message, "-verify", "-inform", "PEM", "-nointern", "-noverify", "-certfile", str(paths.PKI / "ca.crt"))
