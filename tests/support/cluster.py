"""What is true of a healthy lab cluster."""

import re

from support.workstation import is_ready


def system_pods(workstation):
    return workstation.get("pods", "--namespace=kube-system").get("items", [])


def assert_cluster_runs(workstation, version, **slots):
    nodes = workstation.nodes()
    assert sorted(nodes) == sorted(slots)
    for name, node in nodes.items():
        assert is_ready(node)
        assert node["status"]["nodeInfo"]["kubeletVersion"] == version
        assert not node["spec"].get("unschedulable")
        assert "monok8s/bootstrap" not in [taint["key"] for taint in node["spec"].get("taints", [])]
        status = workstation.device_status(name)
        assert (status["release"].partition("+")[0], status["slot"]) == (version, slots[name])
    assert workstation.api_version() == version
    pods = [pod for pod in system_pods(workstation) if "deletionTimestamp" not in pod["metadata"]]
    assert len(pods) == 6 + len(nodes)
    assert [pod["metadata"]["name"] for pod in pods if not is_ready(pod)] == []
    proxies = [
        pod["spec"]["containers"][0]["image"] for pod in pods if pod["metadata"]["name"].startswith("kube-proxy")
    ]
    assert [image.rpartition(":")[2] for image in proxies] == [version] * len(nodes)


def etcd_version(workstation):
    etcd = ("kubectl", "exec", "--namespace=kube-system", "etcd-cp1", "--", "etcd", "--version")
    return re.search(r"etcd Version: (\d+\.\d+)", workstation.run(*etcd))[1]
