"""A node in a directory. OpenRC, the kubelet, the API, DNS and the clock are stood in for; tests/e2e has them."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.config import localdns, nodespec, poddns, rendering, vitals
from monok8s.config.sections import SECTIONS, labels, modules, resolver
from monok8s.config.sections import services as host_services
from monok8s.model import clusterenv
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.runtime import containerd
from monok8s.system import kernel, services
from monok8s.system.machine import Machine, own_config
from unit.node.config.fake_control_plane import ControlPlane
from unit.node.config.fake_host import Host
from unit.node.rig import BOARD, NEW, move_paths

MACHINE = Machine(NodeConfig(), ReleaseInfo(id=NEW, board=BOARD, images={}), Slot.A, "boot")
OWN_KEY = "ssh-ed25519 c3RhY2s= stack"
BUNDLE = "etc/ssl/certs/ca-certificates.crt"
KERNEL = {"net/core/somaxconn": "4096", "net/ipv4/tcp_rmem": "4096\t131072\t6291456", "vm/max_map_count": "65530"}


class Node:
    def __init__(self, monkeypatch, root):
        self.root, self.now, self.started_with, self.cut = root, 0, [], None
        # None while the API is unavailable.
        self.metadata = {"labels": {"by-hand": "1"}, "annotations": {}}
        self.answering, self.pods_resolv_conf, self.chrony, self.api_reads = set(), None, None, 0
        move_paths(monkeypatch, root)
        for module in (nodespec, rendering, localdns, *(sys.modules[section.__module__] for section in SECTIONS)):
            for name, path in list(vars(module).items()):
                if isinstance(path, Path):
                    monkeypatch.setattr(module, name, root / path.relative_to("/"))
        monkeypatch.setattr(files.os, "fsync", lambda _: None)
        # Each start, by the service's name.
        self.started, self.running, self.exiting = [], set(), set()
        monkeypatch.setattr(services, "restart", self._restart)
        monkeypatch.setattr(services, "start", self._start)
        monkeypatch.setattr(services, "stop", self._stop)
        monkeypatch.setattr(services, "is_started", self.running.__contains__)
        monkeypatch.setattr(containerd, "start", lambda: None)
        monkeypatch.setattr(host_services, "_process", lambda name: f"host-{name}" in self.running - self.exiting)
        monkeypatch.setattr(kernel, "run", lambda *words, timeout: self._modprobe(*words[1:]))
        monkeypatch.setattr(modules, "succeeds", lambda *words: self._modprobe(*words[1:]))
        self.control_plane = ControlPlane(monkeypatch)
        self.host = Host(monkeypatch)
        monkeypatch.setattr(rendering, "kubelet_is_started", lambda: bool(self.started_with))
        monkeypatch.setattr(poddns, "follow", lambda _, text: setattr(self, "pods_resolv_conf", text))
        monkeypatch.setattr(labels, "run", self._get_node)
        monkeypatch.setattr(labels.kubectl, "as_node", self._patch_node)
        monkeypatch.setattr(vitals, "_kubelet_answers", self._kubelet_answers)
        monkeypatch.setattr(vitals, "view", lambda _: None)
        monkeypatch.setattr(vitals.dns, "answers", lambda server, *_: server in self.answering)
        for module in (vitals, host_services):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now, sleep=self._sleep))
        files.write(paths.CLUSTER_ENV, clusterenv.render(MACHINE.config), 0o600)
        files.write(paths.AUTHORIZED_KEYS, f"{OWN_KEY}\n", 0o600)
        files.write(paths.RELEASE_KEY, "ssh-ed25519 b2xk\n")
        self.boot()

    def _sleep(self, seconds):
        self.now += seconds
        if self.cut:
            raise self.cut

    def _start_kubelet(self):
        self.started_with.append(json.loads(self.drop_in.read_text()))

    def _start(self, name):
        if name == "kubelet":
            self._start_kubelet()
        elif name == "chrony":
            self.chrony = self.chrony or paths.CHRONY_CONF.read_text()
        elif name not in self.running:
            self.running.add(name)
            self.started.append(name)

    def _stop(self, name):
        self.running.discard(name)
        self.chrony = None if name == "chrony" else self.chrony

    def _restart(self, name):
        self._stop(name)
        self._start(name)

    def _modprobe(self, *words):
        if words[-1] != "nfs":
            raise Failure(f"modprobe: FATAL: Module {words[-1]} not found")
        if words[0] == "--remove":
            shutil.rmtree(paths.SYS / "module/nfs", ignore_errors=True)
        elif words[0] != "--dry-run":
            (paths.SYS / "module/nfs").mkdir(parents=True)
        return True

    def _get_node(self, *_, timeout):
        self.api_reads += 1
        if not self.metadata:
            raise Failure(f"`kubectl` did not end in {timeout} s")
        return json.dumps({"metadata": self.metadata})

    def _patch_node(self, *arguments):
        for part, values in json.loads(arguments[-1].removeprefix("--patch="))["metadata"].items():
            self.metadata[part] = {key: v for key, v in (self.metadata[part] | values).items() if v is not None}

    def _kubelet_answers(self):
        if "featureGates" not in self.kubelet:
            return True
        paths.LOGS.mkdir(parents=True, exist_ok=True)
        with (paths.LOGS / "kubelet.log").open("a") as log:
            print('E1225 run.go:72] "command failed" err="unrecognized feature gate: Bad"', file=log)
        return False

    @property
    def drop_in(self):
        return rendering.DROP_INS / "50-monok8s.conf"

    @property
    def kubelet(self):
        return self.started_with[-1]

    def boot(self):
        for gone in {paths.RUN, paths.SYS / "module", *self.root.glob("etc/*")} - {paths.KUBERNETES}:
            shutil.rmtree(gone) if gone.is_dir() else gone.unlink(missing_ok=True)
        self.running.clear()
        self.host.boot()
        files.write(self.root / BUNDLE, "the release's CAs\n")
        files.write(paths.SHADOW, "root:*:20000:0:99999:7:::\n", 0o600)
        for name, value in KERNEL.items():
            files.write(paths.SYSCTL / name, f"{value}\n")
        self.started_with, self.cut, self.chrony = [], None, None
        machine = MACHINE._replace(config=own_config())
        resolver.set_resolver(machine)
        nodespec.bring_up(machine)
        self._start("containerd")
        self._start_kubelet()
        paths.BOOTSTRAPPED.touch()
        # As the supervisor does once the node is up.
        nodespec.bring_up(machine)

    def written(self):
        return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in self.root.rglob("*")}
