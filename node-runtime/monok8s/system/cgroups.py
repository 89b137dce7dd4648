"""A control group for one of the host's own services, under cgroup v1 or v2."""

import os
from contextlib import suppress
from pathlib import Path

from monok8s.base.errors import Failure

MOUNTS = Path("/proc/mounts")
_PERIOD = 100_000


def _hierarchies() -> dict[str, Path]:
    """Where `cpu` and `memory` are mounted under v1, and `unified` for v2."""
    found: dict[str, Path] = {}
    for _, point, kind, options, *_ in map(str.split, MOUNTS.read_text().splitlines()):
        if kind == "cgroup2":
            found.setdefault("unified", Path(point))
        elif kind == "cgroup":
            found = dict.fromkeys({"cpu", "memory"} & set(options.split(",")), Path(point)) | found
    return found


def remove(name: str) -> None:
    for root in _hierarchies().values():
        with suppress(OSError):
            (root / name).rmdir()


def enter(name: str, *, cpus: float, memory: int) -> None:
    """Moves this process into the group."""
    # Recreate the group: memory still charged to an old one would make the kernel refuse a lower limit.
    remove(name)
    roots, quota = _hierarchies(), round(cpus * _PERIOD)
    for controller, v1, v2 in (
        ("cpu", {"cpu.cfs_period_us": _PERIOD, "cpu.cfs_quota_us": quota}, {"cpu.max": f"{quota} {_PERIOD}"}),
        ("memory", {"memory.limit_in_bytes": memory}, {"memory.max": memory}),
    ):
        if not (root := roots.get(controller) or roots.get("unified")):
            raise Failure(f"the kernel has no cgroup for {controller}; build it with that controller")
        if controller not in roots:
            (root / "cgroup.subtree_control").write_text(f"+{controller}")
        (root / name).mkdir(exist_ok=True)
        for file, value in {**(v1 if controller in roots else v2), "cgroup.procs": os.getpid()}.items():
            (root / name / file).write_text(str(value))
