"""Which mounts and interfaces a reset removes."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

_POD_LINKS = re.compile(r"cni\d+|kube-.*|flannel\..*|vxlan\.calico")


def mounts_within(mountinfo: str, directories: Collection[Path], kept: Collection[Path]) -> list[Path]:
    """Lists mount points, the deepest first, and a place once for each mount on it."""
    written = (line.split()[4] for line in mountinfo.splitlines())
    points = (Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), text)) for text in written)
    within = [point for point in points if point not in kept and any(map(point.is_relative_to, directories))]
    return sorted(within, key=lambda point: len(point.parts), reverse=True)


def pod_links(links: list[dict[str, Any]], management: str, prefixes: tuple[str, ...] = ()) -> list[str]:
    """Finds pods' links in `ip -json -details link show`. In the lab the management interface is a veth too."""
    return [
        link["ifname"]
        for link in links
        if link["ifname"] != management
        and (
            link.get("linkinfo", {}).get("info_kind") == "veth"
            or link["ifname"].startswith(prefixes)
            or _POD_LINKS.fullmatch(link["ifname"])
        )
    ]
