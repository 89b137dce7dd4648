"""Finds the packages in a root, as CycloneDX components. Each comes with the components that are built into it."""

import email
import importlib.metadata
import json
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple
from urllib.parse import quote

import gomodules

from monok8s.model.release import Image

Component = dict[str, Any]


class Found(NamedTuple):
    component: Component
    holds: tuple["Found", ...] = ()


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


def python_libraries(folder: Path) -> Iterator[Found]:
    for library in importlib.metadata.distributions(path=[str(folder)]):
        said = email.message_from_string(library.read_text("METADATA") or library.read_text("PKG-INFO") or "")
        if name := re.sub(r"[-_.]+", "-", said.get("Name", "")).lower():
            yield Found(package("pypi", name, said.get("Version", "")) | _licensed(said["License-Expression"]))


def _go_program(place: str, path: str, stream: IO[bytes]) -> Iterator[Found]:
    if stream.read(4) == b"\x7fELF" and (modules := gomodules.of(stream.read())):
        yield Found(
            {"type": "application", "bom-ref": f"{place}:{path}", "name": path},
            tuple(Found(package("golang", *module)) for module in modules),
        )


def go_programs(root: Path) -> Iterator[Found]:
    for file in root.rglob("*"):
        if not file.is_symlink() and file.is_file():
            with file.open("rb") as stream:
                yield from _go_program("root", f"/{file.relative_to(root)}", stream)


def _member(tar: tarfile.TarFile, member: str | tarfile.TarInfo) -> IO[bytes]:
    stream = tar.extractfile(member)
    assert stream
    return stream


def _layer_programs(image: str, layer: IO[bytes]) -> Iterator[Found]:
    with tarfile.open(fileobj=layer) as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            yield from _go_program(image, str(PurePosixPath("/", member.name)), _member(tar, member))


def container_image(image: Image, root: Path) -> Found:
    with tarfile.open(root / image.archive) as tar:

        def blob(descriptor: dict[str, Any]) -> IO[bytes]:
            return _member(tar, f"blobs/{descriptor['digest'].replace(':', '/')}")

        (manifest,) = json.load(_member(tar, "index.json"))["manifests"]
        # tarfile reads zstd only from Python 3.14 on.
        layers = [layer for layer in json.load(blob(manifest))["layers"] if not layer["mediaType"].endswith("zstd")]
        programs = tuple(found for layer in layers for found in _layer_programs(image.name, blob(layer)))
    repository, tag = re.findall(r"([^@]*?)(?::([^:/@]*))?(?:@.*)?$", image.name)[0]
    component = package("oci", repository.rpartition("/")[2], manifest["digest"], repository_url=repository, tag=tag)
    checksum = {"alg": "SHA-256", "content": manifest["digest"].removeprefix("sha256:")}
    named = {"type": "container", "name": repository, "version": tag or manifest["digest"], "hashes": [checksum]}
    return Found(component | named, programs)
