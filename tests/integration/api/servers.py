"""etcd, kube-apiserver and the disruption controller, on loopback."""

import json
import secrets
import socket
import ssl
import subprocess
from contextlib import ExitStack

import httpx2
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from integration.api.client import Client
from integration.api.waiting import until
from monok8s.model import names
from tools.testing import servers

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": [f"system:serviceaccounts:{names.NAMESPACE}"]}],
}


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Servers:
    def __init__(self, folder):
        self.folder, self.token, self._running = folder, secrets.token_hex(), {}
        self.audit_log, self._certificate = folder / "audit.log", folder / "apiserver.crt"
        self._etcd_port, self._peer_port, self._port = _free_ports(3)
        self.url = f"https://127.0.0.1:{self._port}"

    def _start(self, name, *flags):
        with (self.folder / f"{name}.log").open("a") as log:
            command = [servers.program(name), *flags]
            self._running[name] = subprocess.Popen(command, cwd=self.folder, env={}, stdout=log, stderr=log)

    def _is_ready(self):
        for name, process in self._running.items():
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-2000:]
        try:
            with self.client() as client:
                return client.http.get("/readyz").is_success
        except (httpx2.TransportError, OSError):
            return False

    def start(self, *flags):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (self.folder / "accounts.key").write_bytes(key)
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        (self.folder / "audit.json").write_text(json.dumps(AUDIT_POLICY))
        etcd, peer = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        self._start(
            "etcd",
            "--unsafe-no-fsync",
            # As kubeadm sets it. The watch cache's bookmarks need it.
            "--experimental-watch-progress-notify-interval=5s",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self.start_api_server(*flags)

    def start_api_server(self, *flags):
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--secure-port={self._port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--enable-bootstrap-token-auth",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            f"--service-account-issuer={self.url}",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--audit-policy-file=audit.json",
            f"--audit-log-path={self.audit_log}",
            # So that a watch can replay all that a test has written.
            "--watch-cache=false",
            "--etcd-compaction-interval=0",
            *flags,
        )
        until(self._is_ready)

    @property
    def authority(self):
        """The file holds the server's certificate, and then its CA's."""
        begin = "-----BEGIN CERTIFICATE-----"
        return begin + self._certificate.read_text().rpartition(begin)[2]

    def start_disruption_controller(self):
        """And the one that signs cluster-info."""
        if "kube-controller-manager" not in self._running:
            (self.folder / "admin.json").write_text(self.kubeconfig())
            flags = ("--kubeconfig=admin.json", "--leader-elect=false", "--secure-port=0")
            self._start("kube-controller-manager", "--controllers=disruption,bootstrapsigner", *flags)

    def compact(self, revision):
        url = f"http://127.0.0.1:{self._etcd_port}/v3/kv/compaction"
        httpx2.post(url, json={"revision": revision}, trust_env=False).raise_for_status()

    def stop(self, *which):
        for name in which or list(self._running):
            process = self._running.pop(name)
            process.kill()
            process.wait()

    def client(self, token=None):
        trust = ssl.create_default_context(cadata=self._certificate.read_text() or "not yet written")
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return Client(httpx2.Client(base_url=self.url, verify=trust, headers=headers, trust_env=False, timeout=60))

    def kubeconfig(self, token=None):
        cluster = {"server": self.url, "certificate-authority": str(self._certificate)}
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "test", "cluster": cluster}],
                "users": [{"name": "test", "user": {"token": token or self.token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "current-context": "test",
            }
        )
