"""This control plane's own etcd member."""

import json
from pathlib import Path

import yaml

from monok8s.host import paths, transfer
from monok8s.host.process import run

MANIFEST = paths.MANIFESTS / "etcd.yaml"
_PKI = paths.KUBERNETES / "pki/etcd"


def manifest_tag() -> str:
    image: str = yaml.safe_load(MANIFEST.read_text())["spec"]["containers"][0]["image"]
    return image.rpartition(":")[2]


def unready() -> str | None:
    healthy = json.loads(transfer.fetch("http://127.0.0.1:2381/health")).get("health") == "true"
    return None if healthy else "etcd is not healthy"


def size() -> int:
    return sum(file.stat().st_size for file in paths.ETCD.rglob("*") if file.is_file())


def snapshot(file: Path) -> None:
    client = _PKI / "healthcheck-client"
    access = (f"--cacert={_PKI / 'ca.crt'}", f"--cert={client}.crt", f"--key={client}.key")
    run("etcdctl", "snapshot", "save", file, "--endpoints=https://127.0.0.1:2379", *access, timeout=600)
