"""Checks the overlay's files in the directories that a build or a boot acts on, so that none is ignored."""

from pathlib import PurePosixPath

from cryptography import x509

from monok8s.base.errors import Failure
from monok8s.base.schema import Invalid
from monok8s.system.rules import sysctl

_SYSCTL_DIRECTORIES = [f"{top}/sysctl.d" for top in sysctl.DIRECTORIES]
_MODULE_DIRECTORIES = [f"{top}/modules-load.d" for top in sysctl.DIRECTORIES]
_CERTIFICATES = "usr/local/share/ca-certificates"


def _require_suffix(path: PurePosixPath, suffix: str) -> None:
    if path.suffix != suffix:
        raise Invalid(f"would be ignored, since its name does not end in {suffix}", "rename it, or remove it")


def _check_sysctls(content: bytes) -> None:
    for setting in sysctl.settings(content):
        if cause := sysctl.overruled(setting):
            raise Invalid(f"cannot take effect: {cause}", "remove that line")


def _check_certificate(content: bytes) -> None:
    try:
        x509.load_pem_x509_certificates(content)
    except ValueError:
        raise Invalid("is no certificate in PEM form", "convert it, as with `openssl x509 -inform der`") from None


def check(name: str, content: bytes) -> None:
    """`name` is from the root, without the first slash."""
    path = PurePosixPath(name)
    if path.name.startswith((".", "README")):
        return
    try:
        if str(path.parent) in _SYSCTL_DIRECTORIES or name == "etc/sysctl.conf":
            _require_suffix(path, ".conf")
            _check_sysctls(content)
        elif str(path.parent) in _MODULE_DIRECTORIES:
            _require_suffix(path, ".conf")
            list(sysctl.modules(content))
        elif path.is_relative_to(_CERTIFICATES):
            _require_suffix(path, ".crt")
            _check_certificate(content)
    except Invalid:
        raise
    except Failure as failure:
        raise Invalid(f"cannot be read: {failure}", "correct that line; a comment needs a line of its own") from None
