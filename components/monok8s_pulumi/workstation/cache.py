"""Everything here can be made again from the state and the source."""

import os
from pathlib import Path


def folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "monok8s")
    return Path(os.environ.get("MONOK8S_CACHE") or default)


def kubeconfig(stack: str) -> Path:
    return folder() / "kubeconfigs" / f"{stack}.yaml"


def lock(name: str) -> Path:
    return folder() / "locks" / name
