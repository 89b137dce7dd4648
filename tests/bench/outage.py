"""One control plane's hop of a minor, beside stock kubeadm's on the same disk.

Both start from a copy of one disk that already holds the new release's programs and images. The time runs from the
cordon until the Node is uncordoned and Ready with the new kubelet, as a client sees it that asks ten times a second.
We do not cordon a cluster's only Node, so on our side the steps that would hold the cordon count in its place.
Neither side moves the add-ons in that time.
"""

import itertools
import json
import re
import threading
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from statistics import median

from bench import lab, plot
from bench.figures import Figure
from support.lab.client import Client
from support.lab.cluster import progress
from support.lab.workstation import ROOT, eventually, is_ready

PLOT = ROOT / "out/outage.svg"
_EVERY = 0.1
# A longer time between two answers counts as silence.
_SILENCE = 0.5
_NEXT = "/run/next"
_PROGRESS = "/apis/monok8s.io/v1alpha1/namespaces/monok8s-system/osupgradeprogresses/cp1"
_PREPARE_STOCK = f"""
import subprocess
from pathlib import Path
from monok8s.runtime import containerd
from monok8s.etcd import client as etcd
from monok8s.base import files
from monok8s.cluster import kubeadm
from monok8s.kube import kubectl
from monok8s.base import paths
from monok8s.cluster.rules.kubeadm import with_release
from monok8s.model.release import ReleaseInfo
import json, yaml

subprocess.run("mkdir {_NEXT} && mount -t erofs -o ro /dev/monok8s/rootfsB {_NEXT}", shell=True, check=True)
release = files.load(Path("{_NEXT}" + str(paths.RELEASE)), ReleaseInfo)
containerd.tag([image for part, image in release.images.items() if part != "node-control"])
# The same etcd as in our hop.
cluster = kubeadm.live_configuration()
cluster["etcd"] = with_release(cluster, release, etcd.manifest_tag())["etcd"]
patch = json.dumps({{"data": {{"ClusterConfiguration": yaml.safe_dump(cluster)}}}})
kubectl.as_admin("patch", "configmap", "kubeadm-config", "--namespace=kube-system", "--patch", patch)
"""
_STOCK = f"""
set -e
export KUBECONFIG=/etc/kubernetes/admin.conf
kubectl drain cp1 --ignore-daemonsets --pod-selector='app.kubernetes.io/part-of!=monok8s'
{_NEXT}/usr/local/bin/kubeadm upgrade apply v{lab.NEW} --yes --skip-phases=addon \\
    --ignore-preflight-errors=SystemVerification,CoreDNSUnsupportedPlugins,CoreDNSMigration
mount --bind {_NEXT}/usr/local/bin/kubelet /usr/local/bin/kubelet
rc-service kubelet restart
until kubectl uncordon cp1; do sleep 0.1; done
"""


class Observer:
    def __init__(self, workstation):
        self._client = Client(Path(workstation.environment["KUBECONFIG"]).read_text())
        self.answers, self.began, self.ended = [], None, None

    def _note(self, node, step):
        now, cordoned = time.time(), node["spec"].get("unschedulable") or step in ("Drain", "Boot")
        if self.began or cordoned:
            self.began = self.began or now
            self.answers.append(now)
            if not cordoned and is_ready(node) and node["status"]["nodeInfo"]["kubeletVersion"] == f"v{lab.NEW}":
                self.ended = now

    def work(self, stop):
        with closing(HTTPSConnection(self._client.endpoint, timeout=0.5, context=self._client.context)) as connection:
            while not self.ended and not stop.wait(_EVERY):
                try:
                    node, hop = lab.get(connection, "/api/v1/nodes/cp1"), lab.get(connection, _PROGRESS)
                    if node and hop:
                        self._note(node, hop["spec"]["step"])
                except (OSError, HTTPException):
                    connection.close()

    @property
    def silences(self):
        return [pair for pair in itertools.pairwise(self.answers) if pair[1] - pair[0] > _SILENCE]

    @property
    def silent(self):
        return sum(after - before for before, after in self.silences)


@contextmanager
def _observed(workstation):
    observer, stop = Observer(workstation), threading.Event()
    thread = threading.Thread(target=observer.work, args=(stop,))
    thread.start()
    try:
        yield observer
        eventually(lambda: observer.ended, "the Node is upgraded", 900)
    finally:
        stop.set()
        thread.join()
    assert workstation.api_version() == f"v{lab.NEW}"


def _stamped(lines, pattern):
    stamp = next(line for line in reversed(lines) if re.search(pattern, line)).split()[0]
    return datetime.fromisoformat(stamp).replace(tzinfo=UTC).timestamp()


def _parts(workstation, seen):
    """The seconds of each part of our hop. The lab's devices have the workstation's clock."""
    console = workstation.run("docker", "logs", "--timestamps", workstation.container("cp1")).splitlines()
    steps = workstation.ssh("cp1", "cat /var/log/monok8s/bootstrap.log").splitlines()
    last_answer, first_answer = max(seen.silences, key=lambda pair: pair[1] - pair[0])
    ends = {
        "snapshot, checkpoint": last_answer,
        "shutdown, the lab's firmware": _stamped(console, "firmware: starting slot B"),
        "initramfs, OpenRC": _stamped(steps, r"step 1 "),
        "network, runtime, images": _stamped(steps, r"\(control-plane\)$"),
        "manifests, etcd alone": _stamped(steps, r"\(kubelet\)$"),
        "the API server starts": first_answer,
        "the rest of the gate": _stamped(steps, r"\(commit\)$"),
        "commit, kubeadm upgrade": _stamped(steps, r"\(close-hop\)$"),
        "report": seen.ended,
    }
    return {
        name: end - start
        for name, (start, end) in zip(ends, itertools.pairwise([seen.began, *ends.values()]), strict=True)
    }


def ours(workstation):
    with _observed(workstation) as seen:
        lab.unpause(workstation)
    eventually(
        lambda: progress(workstation, "cp1").get("status", {}).get("currentVersion", "").startswith(f"v{lab.NEW}"),
        "it reports",
    )
    return seen, _parts(workstation, seen)


def stock(workstation):
    lab.on_node(workstation, _PREPARE_STOCK)
    with _observed(workstation) as seen:
        workstation.run("monok8s", "ssh", "cp1", "--", "sh", stdin=_STOCK)
    return seen


def _copy_disk(workstation, source, target):
    workstation.run("monok8s", "lab", "power-off", "cp1")
    workstation.beside_disk(
        "cp1", "sh", "-c", f"cd /disk && flock disk.img cp --sparse=always {source} {target} && sync"
    )


def keep_staged_disk(workstation):
    line = json.dumps(lab.stage_request(workstation))
    workstation.run("monok8s", "ssh", "cp1", "--", "ctl hop stage && sync", stdin=line + "\n")
    _copy_disk(workstation, "disk.img", "staged.img")


def start_again(workstation):
    _copy_disk(workstation, "staged.img", "disk.img")
    workstation.run("monok8s", "lab", "power-on", "cp1")
    lab.settle(workstation)
    return workstation


def measure(runs, folder):
    with lab.one_control_plane(folder) as workstation:
        keep_staged_disk(workstation)
        pairs = [(ours(start_again(workstation)), stock(start_again(workstation))) for _ in range(runs)]
    (own, parts), peers = zip(*(pair[0] for pair in pairs), strict=True), [pair[1] for pair in pairs]
    totals = [[seen.ended - seen.began for seen in side] for side in (own, peers)]
    silent = [[seen.silent for seen in side] for side in (own, peers)]
    plot.write(PLOT, {name: median(run[name] for run in parts) for name in parts[0]})
    yield Figure("From the cordon to Ready and upgraded", "s", totals[0], "stock kubeadm", totals[1], at_most=1 / 8)
    yield Figure("The API does not answer", "s", silent[0], "stock kubeadm", silent[1])
    for name in parts[0]:
        yield Figure(f"  of our hop: {name}", "s", [run[name] for run in parts])
