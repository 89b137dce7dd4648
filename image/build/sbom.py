"""A release's bill of materials, in CycloneDX. It is read from what was built, not from the pins."""

import email
import hashlib
import importlib.metadata
import json
import re
import tarfile
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import quote

import archives
import timestamps

from monok8s.model.board import Commit
from monok8s.model.flavor import Flavor
from monok8s.model.release import Image, ReleaseInfo
from monok8s.model.versions import Version

FILE = "sbom.cdx.json"
_SOURCE = Path(__file__).resolve().parents[1]
Component = dict[str, Any]
# Go's build info starts with a magic, a pointer's size, the flags of Go 1.18 and later, and padding.
_GO_HEADER = re.compile(rb"\xff Go buildinf:[\x04\x08][\x02\x03]\0{16}")
# The list of modules lies between two markers of this length.
_GO_MARKER = 16


class GoModule(NamedTuple):
    path: str
    # Empty for one that was built from a directory.
    version: str


def _go_string(program: bytes, at: int) -> tuple[bytes, int]:
    """Reads a string that is prefixed with its length as a varint. Returns it and the offset of its end."""
    length = 0
    for index, byte in enumerate(program[at : at + 5]):
        length |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            start = at + index + 1
            return program[start : start + length], start + length
    return b"", at


def go_modules(program: bytes) -> list[GoModule]:
    """Lists a Go program's modules as `go version -m` does, after the standard library. Empty for other programs."""
    if not (header := _GO_HEADER.search(program)):
        return []
    compiler, at = _go_string(program, header.end())
    if not (release := re.match(rb"go(\d[\w.]*)", compiler)):
        return []
    modules = [GoModule("stdlib", release[1].decode())]
    for line in _go_string(program, at)[0][_GO_MARKER:-_GO_MARKER].decode(errors="replace").splitlines():
        kind, path, version, *_ = *line.split("\t"), "", ""
        module = GoModule(path, "" if version == "(devel)" else version)
        if kind in ("mod", "dep"):
            modules.append(module)
        elif kind == "=>" and module.version:
            modules[-1] = module
    return modules


class Found(NamedTuple):
    component: Component
    contains: tuple["Found", ...] = ()


def package(kind: str, name: str, version: str, *, namespace: str = "", **qualifiers: str) -> Component:
    """A library, named by its package URL."""
    purl = f"pkg:{kind}/{quote(f'{namespace}/{name}'.lstrip('/'))}" + f"@{quote(version, safe=':')}" * bool(version)
    if given := sorted((key, value) for key, value in qualifiers.items() if value):
        purl += "?" + "&".join(f"{key}={quote(value, safe=':')}" for key, value in given)
    return {"type": "library", "bom-ref": purl, "name": name, "purl": purl} | ({"version": version} if version else {})


def _licensed(licence: str | None) -> Component:
    return {"licenses": [{"license": {"name": licence}}]} if licence else {}


def debian_packages(status: Path, distro: str) -> Iterator[Found]:
    def deb(name: str, version: str, **qualifiers: str) -> Component:
        return package("deb", name, version, namespace="debian", distro=distro, **qualifiers)

    for fields in map(email.message_from_string, status.read_text().split("\n\n")):
        if fields.get("Status", "").endswith(" installed"):
            # Advisories name the source package.
            source = fields.get("Source", "").replace(" (", "@").rstrip(")")
            # Debian's Go programs list no modules, but their packages name what is linked in.
            linked = re.findall(r"([^\s,]+) \(= (.*?)\)", f"{fields['Built-Using']}, {fields['Static-Built-Using']}")
            yield Found(
                deb(fields["Package"], fields["Version"], arch=fields["Architecture"], upstream=source),
                tuple(Found(deb(name, version, arch="source")) for name, version in linked),
            )


def alpine_packages(database: Path, distro: str) -> Iterator[Found]:
    for entry in database.read_text().split("\n\n"):
        if "P" in (fields := dict(re.findall(r"^([PVALo]):(.*)", entry, re.MULTILINE))):
            more = {"arch": fields.get("A", ""), "distro": distro, "upstream": fields.get("o", "")}
            yield Found(
                package("apk", fields["P"], fields.get("V", ""), namespace="alpine", **more)
                | _licensed(fields.get("L"))
            )


def python_libraries(directory: Path) -> Iterator[Found]:
    for library in importlib.metadata.distributions(path=[str(directory)]):
        metadata = email.message_from_string(library.read_text("METADATA") or library.read_text("PKG-INFO") or "")
        if name := re.sub(r"[-_.]+", "-", metadata.get("Name", "")).lower():
            yield Found(package("pypi", name, metadata.get("Version", "")) | _licensed(metadata["License-Expression"]))


def _go_program(place: str, path: str, stream: IO[bytes]) -> Iterator[Found]:
    if stream.read(4) == b"\x7fELF" and (modules := go_modules(stream.read())):
        yield Found(
            {"type": "application", "bom-ref": f"{place}:{path}", "name": path},
            tuple(Found(package("golang", *module)) for module in modules),
        )


def go_programs(root: Path) -> Iterator[Found]:
    for path, stream in archives.tree_files(root):
        yield from _go_program("root", path, stream)


def container_image(image: Image, root: Path) -> Found:
    with tarfile.open(root / image.archive) as tar:
        manifest, files = archives.manifest_entry(tar), chain.from_iterable(archives.layers(tar))
        programs = tuple(found for path, stream in files for found in _go_program(image.name, path, stream))
    repository, tag = re.findall(r"([^@]*?)(?::([^:/@]*))?(?:@.*)?$", image.name)[0]
    component = package("oci", repository.rpartition("/")[2], manifest["digest"], repository_url=repository, tag=tag)
    checksum = {"alg": "SHA-256", "content": manifest["digest"].removeprefix("sha256:")}
    named = {"type": "container", "name": repository, "version": tag or manifest["digest"], "hashes": [checksum]}
    return Found(component | named, programs)


def _system(tree: Path) -> tuple[str, str]:
    """The distribution's name and version."""
    text = (tree / "etc/os-release").read_text()
    fields = dict(re.findall(r'^(\w+)="?([^"\n]*)', text, re.MULTILINE))
    return fields["ID"], fields["VERSION_ID"]


def _program(name: str, version: str, kind: str = "application", **qualifiers: str) -> Found:
    return Found(package("generic", name, version, **qualifiers) | {"type": kind})


def _debian(tree: Path) -> Iterator[Found]:
    return debian_packages(tree / "var/lib/dpkg/status", "-".join(_system(tree)))


def _packages(info: ReleaseInfo, parts: Path) -> Iterator[Found]:
    name, version = _system(parts / "system")
    yield Found({"type": "operating-system", "bom-ref": name, "name": name, "version": version})
    if info.flavor is Flavor.ALPINE:
        yield from alpine_packages(parts / "system/usr/lib/apk/db/installed", f"{name}-{version}")
        pinned = json.loads((_SOURCE / "alpine-versions.json").read_text())["cri-o"]
        yield from (_program("cri-o", one) for one in pinned if Version.parse(one).series == info.version.series)
    else:
        yield from _debian(parts / "system")
    # In either flavor, the initramfs, the rescue system and node-control are built from this Debian.
    yield from _debian(parts / "base")
    if info.board.is_generic:
        yield from debian_packages(parts / "boot/packages", "-".join(_system(parts / "base")))


def _own_builds(info: ReleaseInfo, root: Path, parts: Path) -> Iterator[Found]:
    yield _program("kubernetes", str(info.version))
    if match := re.search(rb"Compiled with U-Boot ([!-~]+)", (parts / "base/usr/bin/fw_printenv").read_bytes()):
        yield _program("u-boot-tools", match[1].decode())
    source = info.board.kernel and info.board.kernel.source
    origin = f"git+{source.git}@{source.commit}" if isinstance(source, Commit) else ""
    for modules in root.glob("usr/lib/modules/*") if info.board.has_bootloader else ():
        yield _program("linux", modules.name, "operating-system", vcs_url=origin)


def _find(info: ReleaseInfo, root: Path, parts: Path) -> Iterator[Found]:
    yield from _packages(info, parts)
    yield from _own_builds(info, root, parts)
    yield from python_libraries(root / "usr/lib/python3/dist-packages")
    yield from go_programs(root)
    yield from (container_image(image, root) for image in info.images.values())


def _flattened(found: Iterable[Found]) -> Iterator[Found]:
    for one in found:
        yield one
        yield from _flattened(one.contains)


def of(info: ReleaseInfo, root: Path, parts: Path) -> bytes:
    board = [{"name": "monok8s:board", "value": info.board.name}]
    release = {"type": "firmware", "bom-ref": "monok8s", "name": "monok8s", "version": info.id, "properties": board}
    components: dict[str, Component] = {}
    contains: dict[str, set[str]] = {}
    for one in _flattened([Found(release, tuple(_find(info, root, parts)))]):
        components[one.component["bom-ref"]] = one.component
        contains.setdefault(one.component["bom-ref"], set()).update(held.component["bom-ref"] for held in one.contains)
    built = datetime.fromtimestamp(timestamps.newest_package(parts / "system"), UTC)
    body = {
        "metadata": {"timestamp": f"{built:%Y-%m-%dT%H:%M:%SZ}", "component": components.pop("monok8s")},
        "components": [components[key] for key in sorted(components)],
        "dependencies": [{"ref": key, "dependsOn": sorted(held)} for key, held in sorted(contains.items()) if held],
    }
    serial = uuid.uuid5(uuid.NAMESPACE_OID, hashlib.sha256(json.dumps(body).encode()).hexdigest())
    head = {"bomFormat": "CycloneDX", "specVersion": "1.6", "serialNumber": serial.urn, "version": 1}
    return json.dumps(head | body, indent=1).encode() + b"\n"
