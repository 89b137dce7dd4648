"""Pods at a shutdown, and their name servers. They are real processes; `ctr`, OpenRC and the API are stood in for."""

import base64
import http.server
import json
import signal
import subprocess
import sys
import threading

import pytest

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.config import nodespec, poddns
from monok8s.config.rules.settings import Settings
from monok8s.init import shutdown
from monok8s.kube import kubectl
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.runtime import containerd
from monok8s.runtime.rules import shutdown as planning
from monok8s.runtime.rules.containers import Container
from monok8s.system import services
from monok8s.system.machine import Machine
from unit.node.rig import BOARD, NEW, move_paths

MACHINE = Machine(NodeConfig(), ReleaseInfo(id=NEW, board=BOARD, images={}), Slot.A, "boot")
CRITICAL = 2_000_001_000
# It notes the signal, and then that it has ended in its own time.
PROGRAM = """
import signal, sys, time
notes, name, needs = sys.argv[1:]
waited = {signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, waited)
print(flush=True)
print(name, signal.sigwait(waited).name, file=open(notes, "a"), flush=True)
time.sleep(float(needs))
print(name, "ended", file=open(notes, "a"), flush=True)
"""
OLD_RESOLV_CONF = "search site.test\nnameserver 192.0.2.1\nnameserver 192.0.2.2\noptions ndots:2\n"


def labels(name, pod, namespace):
    return {
        "io.kubernetes.container.name": name,
        "io.kubernetes.pod.name": pod,
        "io.kubernetes.pod.namespace": namespace,
    }


class Node:
    def __init__(self, monkeypatch, root):
        self.root, self.processes, self.infos, self.pods, self.api_is_up = root, {}, {}, {}, True
        move_paths(monkeypatch, root)
        files.write(root / "notes", "")
        monkeypatch.setattr(nodespec, "RUNNING", paths.RUN / "settings.json")
        monkeypatch.setattr(shutdown, "own_release", lambda: MACHINE.release)
        monkeypatch.setattr(shutdown, "own_config", lambda: MACHINE.config)
        monkeypatch.setattr(services, "is_started", lambda _: True)
        monkeypatch.setattr(services, "stop", lambda name: self.note(f"{name} stopped"))
        monkeypatch.setattr(containerd, "run", self._ctr)
        monkeypatch.setattr(kubectl, "as_node", self._kubectl)
        monkeypatch.setattr(poddns, "RUNTIME_DIRECTORIES", (root / "sandboxes",))

    def note(self, line):
        with (self.root / "notes").open("a") as notes:
            print(line, file=notes)

    @property
    def notes(self):
        return (self.root / "notes").read_text().splitlines()

    def add(
        self,
        name,
        *,
        pod="",
        namespace="default",
        needs=0,
        hook=None,
        stop="",
        running=True,
        folder="sandboxes",
        **spec,
    ):
        pod = pod or name
        if running:
            command = [sys.executable, "-IS", "-c", PROGRAM, self.root / "notes", name, str(needs)]
            with (process := subprocess.Popen(command, stdout=subprocess.PIPE)).stdout:
                process.stdout.readline()
            self.processes[name] = process
            # As its shim would.
            threading.Thread(target=process.wait).start()
        annotations = {"io.kubernetes.pod.terminationGracePeriod": "60"}
        if hook:
            annotations["io.kubernetes.container.preStopHandler"] = json.dumps(hook)
        config = {"labels": labels(name, pod, namespace), "annotations": annotations}
        record = json.dumps({"Version": "v1", "Metadata": {"Config": config, "StopSignal": stop}})
        files.write(resolv_conf := self.root / folder / name, OLD_RESOLV_CONF)
        self.infos[name] = {
            "Extensions": {
                "io.cri-containerd.container.metadata": {"value": base64.b64encode(record.encode()).decode()}
            },
            "Spec": {"mounts": [{"destination": "/etc/resolv.conf", "source": str(resolv_conf)}]},
        }
        self.pods[namespace, pod] = {"priority": 0, "dnsPolicy": "ClusterFirst"} | spec
        return resolv_conf

    def _ctr(self, _program, _namespace, *arguments, timeout):
        match arguments:
            case ("tasks", "list"):
                rows = [f"{name}    {process.pid}    RUNNING" for name, process in self.processes.items()]
                return "\n".join(["TASK    PID    STATUS", "sandbox    0    RUNNING", *rows])
            case ("containers", "list", "--quiet"):
                return "\n".join(["sandbox", *self.infos])
            case ("containers", "info", name):
                return json.dumps(self.infos.get(name, {"Extensions": {"io.cri-containerd.sandbox.metadata": {}}}))
            case ("tasks", "exec", _, _, *command):
                return run(*command, timeout=timeout)
        raise AssertionError(arguments)

    def _kubectl(self, *_):
        if not self.api_is_up:
            raise Failure("connection refused")
        items = [{"metadata": {"namespace": ns, "name": name}, "spec": spec} for (ns, name), spec in self.pods.items()]
        return json.dumps({"items": items})


@pytest.fixture
def node(monkeypatch, tmp_path):
    node = Node(monkeypatch, tmp_path)
    yield node
    for process in node.processes.values():
        process.kill()


@pytest.mark.parametrize("api_is_up", [True, False])
def test_pods_end_in_their_own_time_before_critical_ones_and_etcd_and_coredns_run_on(node, api_is_up):
    node.api_is_up = api_is_up
    node.add("etcd", pod="etcd-cp1", namespace="kube-system", priority=CRITICAL)
    node.add("coredns", pod="coredns-5d78c9869d-x2x7k", namespace="kube-system", priority=CRITICAL)
    node.add("storage", namespace="kube-system", priority=CRITICAL)
    node.add("database", needs=0.3, stop="SIGQUIT")
    shutdown.stop_pods()
    stopped = ["database SIGQUIT", "database ended", "storage SIGTERM", "storage ended"]
    assert node.notes == ["bootstrap stopped", "kubelet stopped", *stopped]
    assert (node.processes["etcd"].poll(), node.processes["coredns"].poll()) == (None, None)


def test_a_hook_comes_before_the_signal_and_a_sidecar_last(node):
    spec = {"pod": "shop", "initContainers": [{"name": "proxy", "restartPolicy": "Always"}]}
    node.add("proxy", hook={"exec": {"command": ["false"]}}, **spec)
    node.add("app", hook={"exec": {"command": ["sh", "-c", f"echo hook >> {node.root}/notes"]}}, needs=0.2, **spec)
    shutdown.stop_pods()
    assert node.notes[2:] == ["hook", "app SIGTERM", "app ended", "proxy SIGTERM", "proxy ended"]


def test_a_hook_may_be_a_request(node):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            node.note(f"{self.path} {self.headers['X-Why']}")
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        request = {"host": "127.0.0.1", "port": server.server_port, "path": "drain"}
        node.add("app", hook={"httpGet": request | {"httpHeaders": [{"name": "X-Why", "value": "off"}]}})
        shutdown.stop_pods()
    assert node.notes[2:] == ["/drain off", "app SIGTERM", "app ended"]


def test_shutdown_grace_period_ends_a_pod_that_would_take_longer(node, monkeypatch, caplog):
    monkeypatch.setattr(shutdown, "_LEAST_SECONDS", 0.1)
    files.save(nodespec.RUNNING, nodespec.Running(in_force=Settings(kubelet={"shutdownGracePeriod": "300ms"})))
    node.add("stubborn", needs=50, hook={"sleep": {"seconds": 50}})
    shutdown.stop_pods()
    assert node.processes["stubborn"].wait() == -signal.SIGKILL
    assert "default/stubborn/stubborn has not stopped by itself" in caplog.text


def by_priority(*pairs):
    listed = [{"priority": priority, "shutdownGracePeriodSeconds": seconds} for priority, seconds in pairs]
    return {"shutdownGracePeriodByPodPriority": listed}


@pytest.mark.parametrize(
    ("kubelet", "seconds"),
    [
        ({}, [[20, 120, 120], [60]]),
        ({"shutdownGracePeriod": "0s", "shutdownGracePeriodCriticalPods": "0s"}, [[20, 120, 120], [60]]),
        ({"shutdownGracePeriod": "1m30s", "shutdownGracePeriodCriticalPods": "10s"}, [[20, 80, 80], [10]]),
        ({"shutdownGracePeriod": "10h"}, [[20, 400, 400], [200]]),
        (by_priority((1000, 7), (0, 30)), [[20, 30], [7, 7]]),
    ],
)
def test_each_pod_has_its_own_grace_within_that_of_its_priority(kubelet, seconds):
    pods = {"a": (-5, 20), "b": (0, 9999), "c": (1000, 9999), "d": (CRITICAL, 9999)}
    containers = [
        Container(name, 1, labels(name, name, "n"), {"io.kubernetes.pod.terminationGracePeriod": str(grace)})
        for name, (_, grace) in pods.items()
    ]
    specs = {("n", name): {"priority": priority} for name, (priority, _) in pods.items()}
    assert [[round(pod.seconds) for pod in group] for group in planning.plan(containers, specs, kubelet)] == seconds


@pytest.mark.parametrize(("name", "number"), [("", 15), ("int", 2), ("3", 3), ("SIGRTMIN+3", 37), ("SIGNOSUCH", 15)])
def test_an_images_stop_signal_is_read_in_every_spelling(name, number):
    assert containerd._signal(name) == number


def test_only_pods_with_the_nodes_name_servers_get_the_new_ones_and_coredns_reloads(node):
    following = [
        node.add("coredns", namespace="kube-system", dnsPolicy="Default"),
        node.add("crashing", dnsPolicy="Default", running=False),
        node.add("on-host", hostNetwork=True),
    ]
    more = node.add("more", dnsPolicy="Default", dnsConfig={"nameservers": ["192.0.2.2"]}, running=False)
    others = [
        node.add("usual", running=False),
        node.add("pinned", dnsPolicy="None", running=False),
        node.add("mounted", dnsPolicy="Default", folder="volumes", running=False),
    ]
    inodes = [file.stat().st_ino for file in following]
    poddns.follow(MACHINE, "nameserver 192.0.2.9\nsearch site.test\n")
    assert {file.read_text() for file in following} == {"nameserver 192.0.2.9\nsearch site.test\noptions ndots:2\n"}
    assert [file.stat().st_ino for file in following] == inodes
    assert more.read_text().startswith("nameserver 192.0.2.9\nnameserver 192.0.2.2\nsearch")
    assert {file.read_text() for file in others} == {OLD_RESOLV_CONF}
    node.processes["coredns"].wait(30)
    assert node.notes == ["coredns SIGUSR1", "coredns ended"]
