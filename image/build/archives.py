"""Reads the files of images and trees. As a script, converts `docker save` output to OCI: archives.py SAVED OUT"""

import json
import math
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

import oci

LISTING = "preloaded.json"
# Each regular file's absolute path and content. A stream is valid only until the next file is taken.
Files = Iterator[tuple[str, IO[bytes]]]


def _open(tar: tarfile.TarFile, member: str | tarfile.TarInfo) -> IO[bytes]:
    stream = tar.extractfile(member)
    assert stream
    return stream


def _blob(tar: tarfile.TarFile, descriptor: dict[str, Any]) -> IO[bytes]:
    return _open(tar, f"blobs/{descriptor['digest'].replace(':', '/')}")


def manifest_entry(tar: tarfile.TarFile) -> Any:
    return json.load(_open(tar, "index.json"))["manifests"][0]


def config(tar: tarfile.TarFile) -> Any:
    return json.load(_blob(tar, json.load(_blob(tar, manifest_entry(tar)))["config"]))


def _layer_files(layer: IO[bytes], limit: float) -> Files:
    with tarfile.open(fileobj=layer) as tar:
        for member in tar:
            if member.isfile():
                yield str(PurePosixPath("/", member.name)), _open(tar, member)
            if member.offset_data + member.size > limit:
                return


def layers(tar: tarfile.TarFile, limit: float = math.inf) -> Iterator[Files]:
    """The files in the first `limit` bytes of each layer. Skips zstd layers, which tarfile reads only from 3.14 on."""
    for layer in json.load(_blob(tar, manifest_entry(tar)))["layers"]:
        if not layer["mediaType"].endswith("zstd"):
            yield _layer_files(_blob(tar, layer), limit)


def tree_files(root: Path) -> Files:
    for file in root.rglob("*"):
        if not file.is_symlink() and file.is_file():
            with file.open("rb") as stream:
                yield f"/{file.relative_to(root)}", stream


def repack(saved: Path, name: str, root: Path) -> dict[str, str]:
    # Every Docker writes manifest.json, whatever else its archive holds.
    with tarfile.open(saved) as tar:
        manifest = json.load(_open(tar, "manifest.json"))[0]
        contents = (_open(tar, file).read() for file in manifest["Layers"])
        return oci.write(name, _open(tar, manifest["Config"]).read(), contents, root)


def main(saved: Path, out: Path) -> None:
    listing = saved / "saved.json"
    files = json.loads(listing.read_text()) if listing.exists() else {}
    out.mkdir()
    images = {f"preload:{name}": repack(saved / file, name, out) for name, file in files.items()}
    (out / LISTING).write_text(json.dumps(images))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
