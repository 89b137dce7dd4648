"""A rollout over 50 and 500 nodes on a real API server, five at a time.

The controller is its own process. The agents are the real ones, as threads, on hosts that take no time. Requests are
those of agents and controller in the server's audit log, from the OSUpgrade's creation to its success.
"""

import os
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

from bench.figures import Figure
from integration.api import manifests
from integration.api.client import UPGRADES
from integration.api.cluster import Cluster
from integration.api.servers import Servers
from integration.api.simulated import Device, node
from support.lab.workstation import eventually

SMALL, LARGE = 50, 500
# A real fleet is at rest when a rollout begins. An agent that has just started may skip its check of its namespace.
_RESTING = 5
_MEASURES = (("Requests", ""), ("The controller's peak", "MiB"), ("The controller's processor", "s"), ("Time", "s"))


def _used(process):
    ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(peak) / 1024, sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _roll_out(cluster, size, folder):
    devices, servers = [], cluster.servers
    for number, name in enumerate(["cp1", *(f"w{number}" for number in range(1, size))], 1):
        cluster.admin.create(node(name, number, manifests.V33))
        config = servers.kubeconfig(cluster.token(manifests.AGENT, name))
        devices.append(Device(cluster.admin, name, manifests.V33, config))
    (folder / "controller").write_text(servers.kubeconfig(cluster.token(manifests.CONTROLLER, None)))
    command = [Path(sys.executable).with_name("ctl"), "controller", "--kubeconfig", folder / "controller"]
    controller = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    try:
        eventually(lambda: all(len(device.routes or ()) == size - 1 for device in devices), "the routes are out")
        time.sleep(_RESTING)
        before, began = len(cluster.requests()), time.monotonic()
        cluster.upgrade(maxUnavailable=5)

        def complete():
            return cluster.admin.get(f"{UPGRADES}/monok8s").get("status", {}).get("reason") == "Complete"

        eventually(complete, "the rollout is complete", 3600, 0.2)
        took = time.monotonic() - began
        assert {device.host.release for device in devices} == {manifests.V34}
        return len(cluster.requests()) - before, *_used(controller), took
    finally:
        controller.kill()
        controller.wait()
        for device in devices:
            device.agent.stop()


def _once(size, folder):
    folder.mkdir()
    servers = Servers(folder)
    try:
        servers.start("--watch-cache=true")
        with servers.client() as admin:
            manifests.install(admin)
            return _roll_out(Cluster(servers, admin), size, folder)
    finally:
        servers.stop()


def measure(runs, folder):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    small, large = ([_once(size, folder / f"{size}-{run}") for run in range(runs)] for size in (SMALL, LARGE))
    for column, (name, unit) in enumerate(_MEASURES):
        many, few = ([run[column] for run in found] for found in (large, small))
        yield Figure(f"{name} for a rollout over {LARGE} nodes", unit, many, str(SMALL), few, at_most=LARGE / SMALL)
