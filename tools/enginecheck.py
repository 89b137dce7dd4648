"""The Docker installations under which a build or the lab fails with an error that does not name the cause."""

import json
import re
from pathlib import Path
from typing import Any

from tools import process
from tools.console import SetupError

OLDEST_WITH_CONTAINERD_STORE = (28, 3)
_INSTALL = "install Docker's own packages, or your distribution's (on Ubuntu: docker.io and docker-buildx)"


def _info(client: Path) -> dict[str, Any]:
    try:
        found = json.loads(process.ask([client, "info", "--format={{json .}}"]) or "")
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def require_supported(client: Path) -> None:
    info = _info(client)
    # Each program of a snap is a link to `snap`.
    if client.resolve().name == "snap" or str(info.get("DockerRootDir")).startswith("/var/snap/"):
        raise SetupError(
            "Docker is installed as a snap, which cannot see /tmp or the cache, where builds keep their files.",
            f"Remove it with `sudo snap remove docker`, which deletes its images and volumes; then {_INSTALL}.",
        )
    if "name=rootless" in (info.get("SecurityOptions") or ()):
        raise SetupError(
            "The Docker engine is rootless, so it cannot make the device files and mounts of a build or of the lab.",
            "Use one that runs as root: unset DOCKER_HOST and DOCKER_CONTEXT, and run: docker context use default",
        )
    version = str(info.get("ServerVersion"))
    is_old = () < tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_WITH_CONTAINERD_STORE
    if is_old and ["driver-type", "io.containerd.snapshotter.v1"] in (info.get("DriverStatus") or ()):
        oldest = ".".join(map(str, OLDEST_WITH_CONTAINERD_STORE))
        raise SetupError(
            f"Docker {version} keeps its images in containerd's store, with which builds fail before {oldest}.",
            'Upgrade Docker; or set "features": {"containerd-snapshotter": false} in /etc/docker/daemon.json, '
            "and restart it.",
        )
