"""Snapshots and databases that a real etcd has written, of as much of a cluster as a restore reads."""

import base64
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import httpx2
import yaml

from monok8s.base.process import run
from monok8s.base.retry import wait
from monok8s.etcd.rules.backups import PKI_FILES
from support.pki import Pair
from tools.testing import servers


def new_pki():
    return {name: name.encode() for name in PKI_FILES} | {"ca.crt": Pair("CN=kubernetes").pem}


def _field(number, content):
    size, length = len(content), b""
    while size > 0x7F:
        size, length = size >> 7, length + bytes([size & 0x7F | 0x80])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def config_map(name, data):
    """tests/integration/api/operations/test_encrypted_backup.py reads those of a real API server."""
    entries = b"".join(_field(2, _field(1, key.encode()) + _field(2, text.encode())) for key, text in data.items())
    return {f"/registry/configmaps/{name}": b"k8s\0" + _field(2, entries)}


def cluster_configuration(**more):
    networking = {"dnsDomain": "cluster.local", "podSubnet": "10.244.0.0/16", "serviceSubnet": "10.96.0.0/12"}
    return {"kind": "ClusterConfiguration", "kubernetesVersion": "v1.34.3", "networking": networking} | more


def cluster(pki, **more):
    stored = {"ClusterConfiguration": yaml.safe_dump(cluster_configuration(**more))}
    return (
        config_map("kube-system/kubeadm-config", stored)
        | config_map("kube-system/kube-root-ca.crt", {"ca.crt": pki["ca.crt"].decode()})
        | {"/registry/daemonsets/kube-system/kube-proxy": b"k8s\0"}
    )


def save(url, file):
    run(servers.program("etcd").with_name("etcdctl"), f"--endpoints={url}", "snapshot", "save", file)
    return file.read_bytes()


class Etcd:
    def __init__(self, folder, url, client):
        self._folder, self._url, self._client = folder, url, client

    def ask(self, call, **fields):
        body = {name: base64.b64encode(value).decode() for name, value in fields.items()}
        return self._client.post(f"{self._url}/v3/kv/{call}", json=body).raise_for_status().json()

    @property
    def revision(self):
        return int(self.ask("range", key=b"/")["header"]["revision"])

    def snapshot(self, values):
        """Earlier values stay in it as history."""
        self.ask("deleterange", key=b"/", range_end=b"0")
        for key, value in values.items():
            self.ask("put", key=key.encode(), value=value)
        return save(self._url, self._folder / "snapshot.db")

    def database(self, values):
        """As it is in etcd's directory: with no checksum."""
        return self.snapshot(values)[:-32]


@contextmanager
def running(folder):
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(2)]
    url, peer = (f"http://127.0.0.1:{port}" for port in ports)
    flags = [f"--{flag}={url}" for flag in ("listen-client-urls", "advertise-client-urls")]
    flags += [f"--{flag}={peer}" for flag in ("listen-peer-urls", "initial-advertise-peer-urls")]
    command = [servers.program("etcd"), "--unsafe-no-fsync", *flags, f"--initial-cluster=default={peer}"]
    with (
        subprocess.Popen(command, cwd=folder, env={}, stderr=subprocess.DEVNULL) as process,
        httpx2.Client(trust_env=False, timeout=60) as client,
    ):
        try:
            wait(lambda: run(command[0].with_name("etcdctl"), f"--endpoints={url}", "get", "/"), 120, quiet=True)
            yield Etcd(folder, url, client)
        finally:
            process.kill()
