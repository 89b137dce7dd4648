"""Turns what `docker save` wrote into the root's archives: preload.py SAVED OUT"""

import json
import sys
import tarfile
from pathlib import Path

import oci

LISTING = "preloaded.json"


def _read(tar: tarfile.TarFile, name: str) -> bytes:
    stream = tar.extractfile(name)
    assert stream
    return stream.read()


def repack(saved: Path, name: str, root: Path) -> dict[str, str]:
    # Every Docker writes manifest.json, whatever else its archive holds.
    with tarfile.open(saved) as tar:
        manifest = json.loads(_read(tar, "manifest.json"))[0]
        return oci.write(name, _read(tar, manifest["Config"]), (_read(tar, file) for file in manifest["Layers"]), root)


def main(saved: Path, out: Path) -> None:
    listing = saved / "saved.json"
    files = json.loads(listing.read_text()) if listing.exists() else {}
    out.mkdir()
    images = {f"preload:{name}": repack(saved / file, name, out) for name, file in files.items()}
    (out / LISTING).write_text(json.dumps(images))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
