"""A release's bill of materials, in CycloneDX. It is read from what was built, not from the pins."""

import hashlib
import json
import re
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import inventory
import timeless
from inventory import Component, Found, package

from monok8s.model.board import Commit
from monok8s.model.flavor import Flavor
from monok8s.model.release import ReleaseInfo
from monok8s.model.versions import Version

FILE = "sbom.cdx.json"
_SOURCE = Path(__file__).resolve().parents[1]


def _system(tree: Path) -> tuple[str, str]:
    """Its name and version."""
    text = (tree / "etc/os-release").read_text()
    said = dict(re.findall(r'^(\w+)="?([^"\n]*)', text, re.MULTILINE))
    return said["ID"], said["VERSION_ID"]


def _program(name: str, version: str, kind: str = "application", **qualifiers: str) -> Found:
    return Found(package("generic", name, version, **qualifiers) | {"type": kind})


def _debian(tree: Path) -> Iterator[Found]:
    return inventory.debian_packages(tree / "var/lib/dpkg/status", "-".join(_system(tree)))


def _packages(info: ReleaseInfo, parts: Path) -> Iterator[Found]:
    name, version = _system(parts / "system")
    yield Found({"type": "operating-system", "bom-ref": name, "name": name, "version": version})
    if info.flavor is Flavor.ALPINE:
        yield from inventory.alpine_packages(parts / "system/usr/lib/apk/db/installed", f"{name}-{version}")
        pinned = json.loads((_SOURCE / "alpine-versions.json").read_text())["cri-o"]
        yield from (_program("cri-o", one) for one in pinned if Version.parse(one).series == info.version.series)
    else:
        yield from _debian(parts / "system")
    # In either flavor, the initramfs, the rescue system and node-control are cut from this Debian.
    yield from _debian(parts / "base")


def _own_builds(info: ReleaseInfo, root: Path, parts: Path) -> Iterator[Found]:
    yield _program("kubernetes", str(info.version))
    if said := re.search(rb"Compiled with U-Boot ([!-~]+)", (parts / "base/usr/bin/fw_printenv").read_bytes()):
        yield _program("u-boot-tools", said[1].decode())
    if kernel := info.board.kernel:
        origin = f"git+{kernel.source.git}@{kernel.source.commit}" if isinstance(kernel.source, Commit) else ""
        for modules in root.glob("usr/lib/modules/*"):
            yield _program("linux", modules.name, "operating-system", vcs_url=origin)


def _find(info: ReleaseInfo, root: Path, parts: Path) -> Iterator[Found]:
    yield from _packages(info, parts)
    yield from _own_builds(info, root, parts)
    yield from inventory.python_libraries(root / "usr/lib/python3/dist-packages")
    yield from inventory.go_programs(root)
    yield from (inventory.container_image(image, root) for image in info.images.values())


def _flattened(found: Iterable[Found]) -> Iterator[Found]:
    for one in found:
        yield one
        yield from _flattened(one.holds)


def of(info: ReleaseInfo, root: Path, parts: Path) -> bytes:
    board = [{"name": "monok8s:board", "value": info.board.name}]
    release = {"type": "firmware", "bom-ref": "monok8s", "name": "monok8s", "version": info.id, "properties": board}
    components: dict[str, Component] = {}
    holds: dict[str, set[str]] = {}
    for one in _flattened([Found(release, tuple(_find(info, root, parts)))]):
        components[one.component["bom-ref"]] = one.component
        holds.setdefault(one.component["bom-ref"], set()).update(held.component["bom-ref"] for held in one.holds)
    built = datetime.fromtimestamp(timeless.newest_package(parts / "system"), UTC)
    body = {
        "metadata": {"timestamp": f"{built:%Y-%m-%dT%H:%M:%SZ}", "component": components.pop("monok8s")},
        "components": [components[key] for key in sorted(components)],
        "dependencies": [{"ref": key, "dependsOn": sorted(held)} for key, held in sorted(holds.items()) if held],
    }
    serial = uuid.uuid5(uuid.NAMESPACE_OID, hashlib.sha256(json.dumps(body).encode()).hexdigest())
    head = {"bomFormat": "CycloneDX", "specVersion": "1.6", "serialNumber": serial.urn, "version": 1}
    return json.dumps(head | body, indent=1).encode() + b"\n"
