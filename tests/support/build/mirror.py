"""A loopback `image.mirror`: the paths of the Kubernetes project's downloads, and a registry.

    with mirror.serving(mirror.stand_ins("1.34.3")) as url:
        image = ImageConfig(source="upstream", mirror=url, revision=mirror.REVISION)

The revision keeps what is built from it apart from real releases. Work in a scratch folder: the lock is written there.
"""

import gzip
import hashlib
import io
import json
import os
import shutil
import socket
import struct
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from monok8s.model.versions import Version
from monok8s_pulumi.build import elf

# One revision may have one content only, so it follows the code that makes the stand-ins.
REVISION = "stand-ins-" + hashlib.sha256(Path(__file__).read_bytes() + Path(elf.__file__).read_bytes()).hexdigest()[:8]
TOKEN = "anonymous"
_KUBE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy")
# By the first of our versions whose kubeadm names it.
_KUBEADMS_ETCD = {
    (1, 32, 0): "3.5.16-0",
    (1, 33, 0): "3.5.21-0",
    (1, 33, 6): "3.5.24-0",
    (1, 34, 0): "3.6.4-0",
    (1, 34, 3): "3.6.5-0",
    (1, 35, 0): "3.6.6-0",
}
# Kubernetes built these itself. From 3.5.23 and 3.6.5 on, its registry has copies of etcd's own images.
_WITHOUT_ETCDUTL = ("3.5.16-0", "3.5.21-0", "3.6.4-0")
# The registry has these too. Add a tag only once kubernetes/k8s.io has promoted it.
_LATER_ETCD = ("3.5.33-0", "3.6.14-0")
_OCI = "application/vnd.oci.image"


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def program_path(version, architecture, name):
    return f"/release/v{version}/bin/linux/{architecture}/{name}"


class Content:
    """What is served, and how. A test may change it while the server runs."""

    def __init__(self):
        # By path: bytes, or a file.
        self.files = {}
        # Paths whose answer ends halfway.
        self.cut = set()
        # By path: what the next requests get instead. Each is a status with its headers, "reset" or "cut".
        self.faults = {}
        # By path: where it redirects to.
        self.redirects = {}
        # The registry then wants a token, and redirects blobs to a store that refuses one.
        self.token_auth = False
        self.requests = []

    def add_program(self, version, architecture, name, content):
        path = program_path(version, architecture, name)
        self.files[path] = content
        data = content.read_bytes() if isinstance(content, Path) else content
        self.files[f"{path}.sha256"] = hashlib.sha256(data).hexdigest().encode()

    def _add(self, repository, kind, media_type, content):
        self.files[f"/v2/{repository}/{kind}/{digest(content)}"] = content
        return {"mediaType": f"{_OCI}.{media_type}", "digest": digest(content), "size": len(content)}

    def add_image(self, name, variants):
        """`variants` has a configuration and a list of layers for each architecture."""
        repository, _, tag = name.partition("/")[2].partition(":")
        entries = []
        for architecture, (config, layers) in variants.items():
            kinds = ["layer.v1.tar+gzip" if layer.startswith(b"\x1f\x8b") else "layer.v1.tar" for layer in layers]
            manifest = {
                "schemaVersion": 2,
                "mediaType": f"{_OCI}.manifest.v1+json",
                "config": self._add(repository, "blobs", "config.v1+json", config),
                "layers": [self._add(repository, "blobs", *pair) for pair in zip(kinds, layers, strict=True)],
            }
            entry = self._add(repository, "manifests", "manifest.v1+json", json.dumps(manifest).encode())
            entries.append(entry | {"platform": {"os": "linux", "architecture": architecture}})
        index = json.dumps({"schemaVersion": 2, "mediaType": f"{_OCI}.index.v1+json", "manifests": entries}).encode()
        self.files[f"/v2/{repository}/manifests/{tag}"] = index
        # containerd asks for the tag's digest, and then fetches by that.
        self._add(repository, "manifests", "index.v1+json", index)


def small_image(architecture, programs):
    """A layer for each program, by path. The first is the entrypoint."""
    layers = []
    for path, content in programs.items():
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as tar:
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
        layers.append(packed.getvalue())
    config = {
        "architecture": architecture,
        "os": "linux",
        "config": {"Entrypoint": [f"/{next(iter(programs))}"]},
        "rootfs": {"type": "layers", "diff_ids": [digest(layer) for layer in layers]},
    }
    # Stored, so that the bytes do not depend on the zlib.
    return json.dumps(config).encode(), [gzip.compress(layer, 0, mtime=0) for layer in layers]


def _own_etcd(version):
    """The tag that this version's kubeadm names."""
    number = Version.parse(version)
    return max((since, tag) for since, tag in _KUBEADMS_ETCD.items() if since <= max(number, (1, 32, 0)))[1]


def image_names(version):
    """As kubeadm lists them."""
    others = ("coredns/coredns:v1.12.1", "pause:3.10.1", f"etcd:{_own_etcd(version)}")
    return [f"registry.k8s.io/{name}" for name in (*(f"{part}:v{version}" for part in _KUBE), *others)]


def _programs(name):
    if _part(name) != "etcd":
        return [_part(name)]
    return ["etcd", "etcdctl", *([] if name.rpartition(":")[2] in _WITHOUT_ETCDUTL else ["etcdutl"])]


def _part(name):
    return name.rpartition(":")[0].rpartition("/")[2]


def stand_ins(*versions, architectures=("amd64", "arm64")):
    """Programs that only print a line. kubeadm prints the list of images."""
    content = Content()
    for version in versions:
        names = image_names(version)
        for architecture in architectures:
            texts = {name: f"stand-in {name} v{version}" for name in ("kubelet", "kubectl")}
            for name, text in (texts | {"kubeadm": "\n".join(names)}).items():
                content.add_program(version, architecture, name, elf.printing(f"{text}\n", architecture))
        for name in (*names, *(f"registry.k8s.io/etcd:{tag}" for tag in _LATER_ETCD)):
            programs = _programs(name)
            variants = {
                one: small_image(one, {f"usr/local/bin/{p}": elf.printing(f"stand-in {p}\n", one) for p in programs})
                for one in architectures
            }
            content.add_image(name, variants)
    return content


def from_packages(version, tree, names):
    """Real content for amd64, from the tree that image/build/cluster.py lays out. `names` are the images to serve."""
    content = Content()
    for name in ("kubeadm", "kubelet", "kubectl"):
        content.add_program(version, "amd64", name, tree / "usr/local/bin" / name)
    listing = json.loads((tree / "images.json").read_text())
    for name in names:
        with tarfile.open(tree / listing[_part(name)]["archive"]) as tar:

            def blob(descriptor, tar=tar):
                return tar.extractfile(f"blobs/{descriptor['digest'].replace(':', '/')}").read()

            manifest = json.loads(blob(json.load(tar.extractfile("index.json"))["manifests"][0]))
            layers = [gzip.compress(blob(layer), 1, mtime=0) for layer in manifest["layers"]]
            content.add_image(name, {"amd64": (blob(manifest["config"]), layers)})
    return content


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _answer(self, status, body=b"", cut=False, **headers):
        self.send_response(status)
        size = body.stat().st_size if isinstance(body, Path) else len(body)
        for name, value in (headers | {"Content_Length": size}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if isinstance(body, Path):
            with body.open("rb") as stream:
                shutil.copyfileobj(stream, self.wfile)
        else:
            self.wfile.write(body[: size // 2] if cut else body)

    def do_GET(self):
        content, path, token = self.server.content, urlsplit(self.path).path, self.headers["Authorization"]
        content.requests.append(self.path)
        stored = path.removeprefix("/store")
        guarded = content.token_auth and path.startswith("/v2/")
        fault = content.faults[path].pop(0) if content.faults.get(path) else None
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())
        elif fault == "cut":
            self._answer(200, content.files[path], cut=True)
        elif fault:
            self._answer(fault[0], **fault[1])
        elif path in content.redirects:
            self._answer(307, Location=content.redirects[path])
        elif guarded and token != f"Bearer {TOKEN}":
            self._answer(401, WWW_Authenticate=f'Bearer realm="http://{self.headers["Host"]}/token",service="mirror"')
        elif guarded and "/blobs/" in path:
            self._answer(307, Location=f"/store{path}")
        elif path == "/token":
            self._answer(200, content.files.get(path, json.dumps({"token": TOKEN}).encode()))
        elif path != stored and token:
            self._answer(400)
        elif stored in content.files:
            self._answer(200, content.files[stored], stored in content.cut)
        else:
            self._answer(404)


@contextmanager
def serving(content):
    """Yields the URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.content = content
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
