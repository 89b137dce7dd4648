"""etcd's write latency while a whole root is written to the idle slot of its disk, under each flash profile.

A client outside the node puts one small key every 10 ms, through etcd's own port. The slot is zeroed before each write,
so that next to no block is already right. The writer runs in the agent's cgroup, as in an upgrade. Its time includes
unpacking and the read-back. The node's disk is a slow one, which needs root and an engine on this machine.
"""

import base64
import json
import ssl
import tempfile
import threading
import time
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path
from statistics import quantiles

from bench import lab, slowdisk
from bench.figures import Figure

PROFILES = ("fast", "balanced", "safe")
PACKAGES = slowdisk.PACKAGES
_IDLE_TIME = 30
_PUT = json.dumps({"key": base64.b64encode(b"/bench").decode(), "value": base64.b64encode(bytes(256)).decode()})
_ZERO = "dd if=/dev/zero of=/dev/monok8s/rootfsB bs=256K count=6400 oflag=direct conv=fsync"
_WRITE = """
import os, subprocess, sys, time
from pathlib import Path
from monok8s.boot import disk
from monok8s.base import files
from monok8s.upgrade.host import pacing
from monok8s.base import paths
from monok8s.base import http
from monok8s.base import streams
from monok8s.upgrade.host.slot_writer import SlotWriter
from monok8s.boot.rules import layout
from monok8s.release.rules.manifest import Manifest

bundle, profile = Path(sys.argv[1]), sys.argv[2]
root = files.load(bundle / "manifest.json", Manifest).root
agent = subprocess.check_output(["pgrep", "--full", "/ctl agent"], text=True).strip()
for line in Path("/proc", agent, "cgroup").read_text().splitlines():
    _, controllers, group = line.split(":", 2)
    if "cpu" in controllers.split(",") or Path("/sys/fs/cgroup/cgroup.controllers").exists():
        Path("/sys/fs/cgroup", controllers, group.lstrip("/"), "cgroup.procs").write_text(str(os.getpid()))
began = time.time()
with disk.opened(paths.DISK) as opened, (bundle / root.file).open("rb") as stream:
    writer = SlotWriter(opened, layout.fixed("rootfsB"), pacing.Pace(profile))
    writer.write_image(root, streams.take(stream, root.file_size))
assert writer.written > root.size * 0.8
print(began, time.time())
"""


class Prober:
    def __init__(self, workstation):
        pki = "/etc/kubernetes/pki/etcd"
        self._context = ssl.create_default_context(cadata=workstation.ssh("cp1", f"cat {pki}/ca.crt"))
        with tempfile.NamedTemporaryFile("w") as pair:
            pair.write(workstation.ssh("cp1", f"cat {pki}/healthcheck-client.crt {pki}/healthcheck-client.key"))
            pair.flush()
            self._context.load_cert_chain(pair.name)
        self._address = workstation.nodes()["cp1"]["status"]["addresses"][0]["address"]

    def _work(self, stop, samples):
        with closing(HTTPSConnection(self._address, 2379, timeout=30, context=self._context)) as connection:
            while not stop.wait(0.01):
                began = time.time()
                connection.request("POST", "/v3/kv/put", _PUT)
                assert b"revision" in connection.getresponse().read()
                samples.append((began, time.time() - began))

    def during(self, action):
        """The p99 in ms between the two times that the action returns, and the seconds between them."""
        stop, samples = threading.Event(), []
        thread = threading.Thread(target=self._work, args=(stop, samples))
        thread.start()
        try:
            began, ended = action()
            assert thread.is_alive()
        finally:
            stop.set()
            thread.join()
        return 1000 * quantiles([took for at, took in samples if began <= at <= ended], n=100)[98], ended - began


def _idle():
    began = time.time() + 1
    time.sleep(1 + _IDLE_TIME)
    return began, time.time()


def figures(workstation, runs):
    prober, bundle = Prober(workstation), f"{lab.DEPOT}/{lab.new_release(workstation)['url']}"
    results = {name: [] for name in ("idle", *PROFILES)}
    for _ in range(runs):
        results["idle"].append(prober.during(_idle))
        for profile in PROFILES:
            workstation.ssh("cp1", _ZERO)
            written = prober.during(lambda p=profile: map(float, lab.on_node(workstation, _WRITE, bundle, p).split()))
            results[profile].append(written)
    p99, seconds = ({name: [run[column] for run in found] for name, found in results.items()} for column in (0, 1))
    for profile, bounds in zip(PROFILES, ({"at_least": 5}, {"at_most": 2}, {"at_most": 1.25}), strict=True):
        yield Figure(f"etcd's p99 under {profile}", "ms", p99[profile], "idle", p99["idle"], **bounds)
    for profile, limit in (("balanced", 4), ("safe", None)):
        yield Figure(f"A slot's write under {profile}", "s", seconds[profile], "fast", seconds["fast"], limit)


def _power_off(workstation):
    workstation.run("monok8s", "lab", "power-off", "cp1")
    workstation.beside_disk("cp1", "flock", "/disk/disk.img", "true")


def measure(runs, folder):
    with lab.one_control_plane(folder) as workstation:
        volume = workstation.run(
            "docker", "volume", "inspect", "--format={{.Mountpoint}}", workstation.container("cp1")
        )
        workstation.ssh("cp1", "sync")
        _power_off(workstation)
        with slowdisk.slowed(Path(volume.strip(), "disk.img")):
            try:
                workstation.run("monok8s", "lab", "power-on", "cp1")
                lab.settle(workstation)
                yield from figures(workstation, runs)
            finally:
                _power_off(workstation)
