"""The directories that the set-up uses."""

import hashlib
import os
import platform
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# In a wheel, ROOT is the copy of the source that tools/wheel.py made.
IS_INSTALLED = ROOT.parent.name == "monok8s_pulumi"


def project() -> Path:
    """The directory of Pulumi.yaml. make and each `activate` start the set-up there."""
    return Path.cwd()


def _directory(variable: str, xdg_variable: str, xdg_default: str) -> Path:
    base = Path(os.environ.get(xdg_variable) or Path.home() / xdg_default)
    return Path(os.environ.get(variable) or base / "monok8s").absolute()


def cache() -> Path:
    """The directory for everything that can be fetched or built again."""
    return _directory("MONOK8S_CACHE", "XDG_CACHE_HOME", ".cache")


def state() -> Path:
    """The directory of the stacks and their passphrase, which cannot be recreated."""
    return _directory("MONOK8S_STATE", "XDG_DATA_HOME", ".local/share")


def checkout_cache() -> Path:
    """The part of the cache that refers to this checkout, and so cannot be shared with another."""
    return cache() / "checkouts" / f"{ROOT.name}-{fingerprint(str(ROOT))}"


def virtualenv() -> Path:
    return Path(sys.prefix) if IS_INSTALLED else checkout_cache() / "venv"


def programs() -> Path:
    return checkout_cache() / "bin"


def system() -> str:
    """What a program must be built for, as the pins name it."""
    return f"{platform.system()}-{platform.machine()}"


def fingerprint(*inputs: str) -> str:
    return hashlib.sha256("\0".join(inputs).encode()).hexdigest()[:12]
