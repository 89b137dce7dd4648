"""Packs a folder as an OCI archive of one layer. The same files give the same archive."""

import hashlib
import io
import json
import tarfile
from pathlib import Path

FOLDER = "usr/lib/monok8s/images"
_TYPE = "application/vnd.oci.image"


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def pack(tree: Path, name: str, entrypoint: str, architecture: str, root: Path) -> dict[str, str]:
    """Writes the archive under `root`, and returns the image's entry for release.json."""
    files: dict[str, bytes] = {"oci-layout": b'{"imageLayoutVersion":"1.0.0"}'}

    def blob(kind: str, content: bytes) -> dict[str, object]:
        checksum = hashlib.sha256(content).hexdigest()
        files[f"blobs/sha256/{checksum}"] = content
        return {"mediaType": f"{_TYPE}.{kind}", "digest": f"sha256:{checksum}", "size": len(content)}

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for child in sorted(tree.iterdir()):
            tar.add(child, child.name, filter=_anonymous)
    layer = blob("layer.v1.tar", packed.getvalue())
    settings = {
        "architecture": architecture,
        "os": "linux",
        "config": {
            "Entrypoint": [entrypoint],
            "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt"],
        },
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    config = blob("config.v1+json", json.dumps(settings).encode())
    body = {"schemaVersion": 2, "mediaType": f"{_TYPE}.manifest.v1+json", "config": config, "layers": [layer]}
    manifest = blob("manifest.v1+json", json.dumps(body).encode())
    # The archive names its content only, so that importing it moves no tag that is in use.
    content_name = f"localhost/monok8s/preloaded:{str(manifest['digest']).removeprefix('sha256:')[:32]}"
    manifest["annotations"] = {"io.containerd.image.name": content_name}
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode()

    archive = f"{FOLDER}/{Path(entrypoint).name}.tar"
    (root / FOLDER).mkdir(parents=True, exist_ok=True)
    with tarfile.open(root / archive, "w") as tar:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return {"name": name, "contentName": content_name, "archive": archive}
