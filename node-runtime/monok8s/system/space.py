"""Checks the free space on the data partition."""

import shutil

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.base.units import MIB

EVICTION_SHARE = 0.15


def require_free(size: int, purpose: str, *, reserve: int | None = None) -> None:
    """Fails unless `size` fits with `reserve` left over. The default reserve keeps the kubelet from evicting pods."""
    usage = shutil.disk_usage(paths.STATE)
    needed = size + (reserve or int(usage.total * EVICTION_SHARE))
    if usage.free < needed:
        raise Failure(
            f"the data partition has {usage.free // MIB} MiB free and needs {needed // MIB}, for {purpose}; free some"
        )
