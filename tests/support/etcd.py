"""Real etcd members with kubeadm's ports and certificates, each on a loopback address of its own."""

import os
import subprocess

import yaml

from monok8s.base import files, paths
from monok8s.base.retry import wait
from monok8s.etcd import client as etcd
from support.pki import Pair
from tools.testing import servers


class Members:
    """Each runs from a manifest, as the kubelet would run it. `paths` must have been moved."""

    def __init__(self, monkeypatch, folder, count):
        monkeypatch.setenv("PATH", f"{servers.program('etcd').parent}:{os.environ['PATH']}")
        # The process id keeps parallel runs apart.
        high, low = divmod(os.getpid(), 1 << 14)
        self.addresses = {
            f"cp{n}": f"127.{high % 250 + 1}.{low >> 6}.{(low & 63) * 4 + n}" for n in range(1, count + 1)
        }
        self.folder, self.running = folder, {}
        authority = Pair("CN=etcd-ca").save(paths.PKI / "etcd/ca")
        for name in ("healthcheck-client", "peer"):
            Pair(f"CN={name}", authority, addresses=[*self.addresses.values(), "127.0.0.1"]).save(
                paths.PKI / "etcd" / name
            )

    def manifest(self, name, *members):
        """cp1 is the node under test."""
        address, pki = self.addresses[name], paths.PKI / "etcd"
        flags = {
            "name": name,
            "data-dir": paths.ETCD if name == "cp1" else self.folder / name,
            "initial-cluster": ",".join(f"{each}={etcd.peer_url(self.addresses[each])}" for each in members),
            "heartbeat-interval": 50,
            "election-timeout": 500,
        }
        flags |= dict.fromkeys(("listen-client-urls", "advertise-client-urls"), f"https://{address}:2379")
        flags |= dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), etcd.peer_url(address))
        for side in ("", "peer-"):
            flags |= {f"{side}cert-file": pki / "peer.crt", f"{side}key-file": pki / "peer.key"}
            flags[f"{side}trusted-ca-file"] = pki / "ca.crt"
        command = ["etcd", *(f"--{flag}={value}" for flag, value in flags.items())]
        pod = {"spec": {"containers": [{"image": "etcd:3.4.16", "command": command}]}}
        files.write(self._file(name), yaml.safe_dump(pod))

    def _file(self, name):
        return etcd.MANIFEST if name == "cp1" else self.folder / f"{name}.yaml"

    def start(self, name):
        command = yaml.safe_load(self._file(name).read_text())["spec"]["containers"][0]["command"]
        with (self.folder / f"{name}.log").open("a") as log:
            self.running[name] = subprocess.Popen(command, stdout=log, stderr=log)
        return self.running[name]

    def form(self):
        for name in self.addresses:
            self.manifest(name, *self.addresses)
            self.start(name)
        for name in self.addresses:
            wait(lambda name=name: self.ctl(name, "get", "key"), 120, quiet=True)

    def ctl(self, name, *arguments):
        return etcd.etcdctl(*arguments, timeout=60, at=self.addresses[name])

    def stop(self, *names):
        for name in names or list(self.running):
            process = self.running.pop(name)
            process.kill()
            process.wait()
