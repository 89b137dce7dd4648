"""What is true of a healthy lab cluster."""

import itertools
import json
import re
import threading
import time
from contextlib import contextmanager
from datetime import datetime

from support.lab.workstation import eventually, is_ready


def system_pods(workstation):
    return workstation.get("pods", "--namespace=kube-system").get("items", [])


def expected_system_pods(nodes):
    """CoreDNS twice, kube-proxy on each node, and four static pods on each control plane."""
    labels = (node["metadata"]["labels"] for node in nodes.values())
    return 2 + len(nodes) + 4 * sum("node-role.kubernetes.io/control-plane" in each for each in labels)


def assert_cluster_runs(workstation, version, **slots):
    nodes = workstation.nodes()
    assert sorted(nodes) == sorted(slots)
    for name, node in nodes.items():
        assert is_ready(node)
        assert node["status"]["nodeInfo"]["kubeletVersion"] == version
        assert not node["spec"].get("unschedulable")
        assert "monok8s/bootstrap" not in [taint["key"] for taint in node["spec"].get("taints", [])]
        status = workstation.device_status(name)
        assert (status.get("release", "").partition("+")[0], status.get("slot")) == (version, slots[name])
    assert workstation.api_version() == version
    pods = [pod for pod in system_pods(workstation) if "deletionTimestamp" not in pod["metadata"]]
    assert len(pods) == expected_system_pods(nodes)
    assert [pod["metadata"]["name"] for pod in pods if not is_ready(pod)] == []
    proxies = [
        pod["spec"]["containers"][0]["image"] for pod in pods if pod["metadata"]["name"].startswith("kube-proxy")
    ]
    assert [image.rpartition(":")[2] for image in proxies] == [version] * len(nodes)


def eventually_runs(workstation, version, **slots):
    """For pods that a rollback or a power cut has restarted, and that no rollout waits for.

    The whole check is repeated, since after a boot the pods are Ready from the boot before, and then not for a while.
    """
    deadline = time.monotonic() + 300
    while True:
        try:
            assert all(workstation.device_status(name).get("bootstrapped") for name in slots)
            return assert_cluster_runs(workstation, version, **slots)
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.5)


def pods_run_since(workstation, moment):
    """After a boot, a pod's status is at first that of the boot before."""
    pods = workstation.get("pods", "--all-namespaces").get("items", [])
    states = [found["state"] for pod in pods for found in pod["status"].get("containerStatuses", [])]
    starts = [state.get("running", {}).get("startedAt") for state in states]
    return bool(starts) and all(start and datetime.fromisoformat(start) >= moment for start in starts)


def progress(workstation, node):
    return workstation.get("osup", node, "--namespace=monok8s-system")


def rollout(workstation, name="monok8s"):
    """Empty until the controller has seen the last change."""
    found = workstation.get("osu", name, "--namespace=monok8s-system")
    status = found.get("status", {})
    return status if status and status["observedGeneration"] == found["metadata"]["generation"] else {}


def boot_ids(workstation):
    return {name: node["status"]["nodeInfo"]["bootID"] for name, node in workstation.nodes().items()}


def cordoned(workstation):
    nodes = eventually(workstation.nodes, "the API answers")
    return [name for name, node in nodes.items() if node["spec"].get("unschedulable")]


def apply(workstation, *objects):
    workstation.run("kubectl", "apply", "--filename=-", stdin="\n".join(map(json.dumps, objects)))


@contextmanager
def writing(workstation):
    """Yields the ConfigMaps that the API acknowledges, each with the version that then answered. None may get lost."""
    acknowledged, stop = {}, threading.Event()
    prefix = f"w{len(workstation.transcript)}"

    def write():
        for number in itertools.count():
            if stop.wait(2):
                return
            name = f"{prefix}-{number}"
            if not workstation.attempt("kubectl", "create", "configmap", name, "--request-timeout=3s").returncode:
                acknowledged[name] = workstation.api_version()

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield acknowledged
    finally:
        stop.set()
        thread.join()
    stored = eventually(lambda: workstation.get("configmaps"), "the API answers")["items"]
    assert acknowledged and acknowledged.keys() <= {item["metadata"]["name"] for item in stored}


def etcd_version(workstation):
    etcd = ("kubectl", "exec", "--namespace=kube-system", "etcd-cp1", "--", "etcd", "--version")
    return re.search(r"etcd Version: (\d+\.\d+)", workstation.run(*etcd))[1]
