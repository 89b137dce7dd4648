"""Writes OCI archives. The same files give the same archive.

monok8s_pulumi.build.fetch.oci is a link to this file, so it may import the standard library only.
"""

import hashlib
import io
import json
import tarfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

FOLDER = "usr/lib/monok8s/images"
# The root stores equal pieces of this size once. A large file in an archive starts at a multiple of it, and so
# shares its blocks with the same file outside.
PIECE = 64 << 10
_LARGE = 4 * PIECE
_TYPE = "application/vnd.oci.image"
_COMPRESSIONS = {b"\x1f\x8b\x08": "+gzip", b"\x28\xb5\x2f\xfd": "+zstd"}


class Loaded(NamedTuple):
    """For an image that goes to a running node, and into no release."""

    # The digests that the node has. Those layers are left out.
    held: Collection[str]


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def _aligned(member: tarfile.TarInfo, at: int) -> tarfile.TarInfo:
    """Pads the header of a large member that is written at offset `at`."""
    if member.size >= _LARGE:
        member.pax_headers = {"comment": " "}
        while gap := -(at + len(member.tobuf())) % PIECE:
            member.pax_headers = {"comment": member.pax_headers["comment"] + " " * gap}
    return member


def _opened(content: bytes | Path) -> io.BufferedIOBase:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def _size(content: bytes | Path) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)


def _layer_kind(layer: bytes | Path) -> str:
    with _opened(layer) as stream:
        start = stream.read(4)
    return "layer.v1.tar" + next((suffix for magic, suffix in _COMPRESSIONS.items() if start.startswith(magic)), "")


def write(
    name: str, config: bytes, layers: Iterable[bytes | Path], root: Path, stem: str = "", loaded: Loaded | None = None
) -> dict[str, str]:
    """Writes the archive under `root`, and returns the image's entry for release.json."""
    (root / FOLDER).mkdir(parents=True, exist_ok=True)
    partial = root / FOLDER / "partial"
    with tarfile.open(partial, "w") as tar:

        def add(path: str, content: bytes | Path) -> None:
            if path not in tar.getnames():
                member = tarfile.TarInfo(path)
                member.size = _size(content)
                with _opened(content) as stream:
                    tar.addfile(_aligned(member, tar.offset), stream)

        def blob(kind: str, content: bytes | Path) -> dict[str, object]:
            with _opened(content) as stream:
                checksum = hashlib.file_digest(stream, "sha256").hexdigest()
            if not (loaded and kind.startswith("layer") and f"sha256:{checksum}" in loaded.held):
                add(f"blobs/sha256/{checksum}", content)
            return {"mediaType": f"{_TYPE}.{kind}", "digest": f"sha256:{checksum}", "size": _size(content)}

        add("oci-layout", b'{"imageLayoutVersion":"1.0.0"}')
        body = {
            "schemaVersion": 2,
            "mediaType": f"{_TYPE}.manifest.v1+json",
            "config": blob("config.v1+json", config),
            "layers": [blob(_layer_kind(layer), layer) for layer in layers],
        }
        if loaded:
            # Makes the digest its own, so that dropping a release's image or another name of it leaves it alone.
            body["annotations"] = {"io.monok8s.loaded-as": name}
        manifest = blob("manifest.v1+json", json.dumps(body).encode())
        # The archive names its content only, so that importing it moves no tag that is in use.
        identity = str(manifest["digest"]).removeprefix("sha256:")[:32]
        content_name = f"localhost/monok8s/{'loaded' if loaded else 'preloaded'}:{identity}"
        manifest["annotations"] = {"io.containerd.image.name": content_name}
        add("index.json", json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode())
    archive = f"{FOLDER}/{stem or identity}.tar"
    partial.replace(root / archive)
    return {"name": name, "contentName": content_name, "archive": archive}


def pack(tree: Path, name: str, entrypoint: str, architecture: str, root: Path) -> dict[str, str]:
    """Writes a folder as an image of one layer."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for child in sorted(tree.iterdir()):
            tar.add(child, child.name, filter=lambda member: _aligned(_anonymous(member), tar.offset))
    layer = packed.getvalue()
    settings = {
        "architecture": architecture,
        "os": "linux",
        "config": {
            "Entrypoint": [entrypoint],
            "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt"],
        },
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    return write(name, json.dumps(settings).encode(), [layer], root, Path(entrypoint).name)
