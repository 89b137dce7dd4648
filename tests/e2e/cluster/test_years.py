"""One control plane through changes of its fleet, old certificates and a new release key."""

import base64
import json
import re
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from cryptography import x509

from support import runbook
from support.lab import formed, restores
from support.lab.cluster import apply, boot_ids, cordoned, eventually_runs
from support.lab.workstation import IMAGE, eventually, is_ready

pytestmark = pytest.mark.full
VERSION = f"v{formed.VERSION}"
# As if they had been issued on another day.
SHIFT = """
import os, sys
from monok8s.cluster import certificates as c
from monok8s.base import paths
from monok8s.cluster.rules.certificates import authority_of
c._period = lambda _: ["-not_before", sys.argv[1], "-not_after", sys.argv[2]]
for leaf in c.of_control_plane():
    c.put(c.file_of(leaf.name), c.signed_again(c.pem_in(c.file_of(leaf.name)), authority_of(leaf.name), 0))
sys.stdout.buffer.write(c.signed_again(sys.stdin.buffer.read(), "ca", 0))
os.sync()
"""
KUBELET = "/var/lib/kubelet/pki/kubelet-client-current.pem"


def days_left(pem):
    return (x509.load_pem_x509_certificate(pem.encode()).not_valid_after_utc - datetime.now(UTC)).days


def shifted(workstation, pem, left, *, with_control_plane=True):
    end = datetime.now(UTC) + timedelta(days=left)
    dates = [f"{day:%Y%m%d%H%M%SZ}" for day in (end - timedelta(days=365), end)]
    script = SHIFT if with_control_plane else SHIFT.replace("c.of_control_plane()", "()")
    return workstation.run("monok8s", "ssh", "cp1", "--", "python3", "-c", script, *dates, stdin=pem)


def shift(workstation, node, left, **options):
    pem = shifted(workstation, workstation.ssh(node, f"openssl x509 -in {KUBELET}"), left, **options)
    line = f'key=$(openssl pkey -in {KUBELET}) && {{ cat; echo "$key"; }} >{KUBELET} && sync'
    workstation.run("monok8s", "ssh", node, "--", line, stdin=pem)


def kubelet_days(workstation, node):
    pem = workstation.at_console(node, f"openssl x509 -in {KUBELET}")
    return days_left(pem) if pem else -1


def control_plane_days(workstation):
    listed = json.loads(workstation.ssh("cp1", "kubeadm certs check-expiration -o json"))["certificates"]
    return {entry["residualTime"] // 86400 for entry in listed}


def served_days(workstation, port):
    host = workstation.run("pulumi", "stack", "output", "endpoint").partition(":")[0]
    return days_left(ssl.get_server_certificate((host, port)))


def kubeconfig_days(text):
    return days_left(base64.b64decode(yaml.safe_load(text)["users"][0]["user"]["client-certificate-data"]).decode())


def web():
    pod = {"containers": [{"name": "web", "image": IMAGE, "command": ["busybox", "sleep", "1d"]}]}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod | {"terminationGracePeriodSeconds": 0}}
    spec = {"replicas": 3, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}


def web_nodes(workstation):
    pods = workstation.get("pods").get("items", [])
    return {pod["spec"]["nodeName"] for pod in pods} if len(pods) == 3 and all(map(is_ready, pods)) else set()


def assert_labels_and_taints_follow(workstation):
    def marks():
        node = workstation.nodes()["w2"]
        labels = {key for key in node["metadata"]["labels"] if "/" not in key}
        return labels, {taint["key"] for taint in node["spec"].get("taints", [])}

    workstation.run("kubectl", "label", "node", "w2", "mine=1")
    workstation.run("kubectl", "taint", "node", "w2", "mine=1:PreferNoSchedule")
    runbook.follow(workstation, "how-to/change-the-fleet.md", "Change labels and taints")
    assert marks() == ({"mine", "rack"}, {"mine", "gpu"})
    workstation.configure(devices={"w2": {"role": "worker", "board": "lab"}})
    workstation.up()
    assert marks() == ({"mine"}, {"mine"})
    assert "rack" not in workstation.ssh("w2", "cat /opt/monok8s/config/cluster.env")


def assert_reboot_and_shutdown_drain_first(workstation):
    before = boot_ids(workstation)
    runbook.follow(workstation, "how-to/change-the-fleet.md", "Reboot and shut down")
    assert not set(before.items()) & set(boot_ids(workstation).items())
    assert cordoned(workstation) == ["w2"]
    assert eventually(lambda: web_nodes(workstation), "the pods run") == {"cp1"}
    state = ("docker", "inspect", "--format={{.State.Status}}", workstation.container("w2"))
    eventually(lambda: workstation.run(*state).strip() == "exited", "w2 is off")
    workstation.run("monok8s", "lab", "power-on", "w2")
    eventually(lambda: not cordoned(workstation), "the cordon has ended")


def test_a_worker_is_added_labelled_and_shut_down_and_another_is_removed(cluster):
    cluster.configure(cluster={"backups": {"every": "1m", "keep": 2}})
    apply(cluster, web())
    eventually(lambda: "w1" in web_nodes(cluster), "w1 has a pod")
    runbook.follow(cluster, "how-to/change-the-fleet.md", "Add a device")
    first = eventually(lambda: restores.snapshots(cluster, "scheduled"), "there is a snapshot")[0]
    runbook.follow(cluster, "how-to/change-the-fleet.md", "Remove a device")
    eventually_runs(cluster, VERSION, cp1="A", w2="A")
    assert "w1" not in eventually(lambda: web_nodes(cluster), "the pods run")
    assert_labels_and_taints_follow(cluster)
    assert_reboot_and_shutdown_drain_first(cluster)
    eventually(lambda: len(kept := restores.snapshots(cluster, "scheduled")) == 2 and first not in kept, "two are kept")


def test_certificates_with_ten_days_left_are_renewed_with_no_reboot(cluster):
    before = boot_ids(cluster)
    shift(cluster, "w1", 10)
    assert control_plane_days(cluster) == {9}
    # In place of the hour that the node would wait, and of the kubelet's timer.
    cluster.ssh("cp1", "touch /run/monok8s/bootstrapped")
    cluster.ssh("w1", "rc-service kubelet restart")
    eventually(lambda: kubelet_days(cluster, "w1") > 360, "the kubelet has renewed its own")
    eventually(lambda: control_plane_days(cluster) == {364}, "the control plane has renewed its own")
    eventually_runs(cluster, VERSION, cp1="A", w1="A")
    assert (served_days(cluster, 6443), boot_ids(cluster)) == (364, before)


@pytest.mark.parametrize("left", [10, -10])
def test_the_stacks_kubeconfig_is_renewed(lone_cluster, left):
    state = json.loads(lone_cluster.run("pulumi", "stack", "export", "--show-secrets"))
    (formed,) = (r for r in state["deployment"]["resources"] if r["urn"].endswith("Command::cluster"))
    first = json.loads(formed["outputs"]["stdout"]["plaintext"])
    data = re.search(r"client-certificate-data: (\S+)", first)[1]
    old = shifted(lone_cluster, base64.b64decode(data).decode(), left, with_control_plane=False)
    formed["outputs"]["stdout"]["plaintext"] = json.dumps(first.replace(data, base64.b64encode(old.encode()).decode()))
    lone_cluster.run("pulumi", "stack", "import", stdin=json.dumps(state))
    lone_cluster.up()
    assert kubeconfig_days(lone_cluster.run("pulumi", "stack", "output", "--show-secrets", "kubeconfig")) >= 180
    assert kubeconfig_days(Path(lone_cluster.environment["KUBECONFIG"]).read_text()) >= 180
    assert (sorted(lone_cluster.nodes()), lone_cluster.changes()) == (["cp1"], {})


def test_a_cluster_that_was_off_until_all_had_expired_comes_back_by_itself(cluster):
    def named_key():
        digest = cluster.ssh("w1", f"openssl x509 -in {KUBELET} -noout -pubkey | sha256sum").split()[0]
        return cluster.nodes()["w1"]["metadata"]["annotations"].get("monok8s.io/kubelet-key") == digest

    eventually(named_key, "the Node names its kubelet's key")
    before = boot_ids(cluster)
    for node in ("w1", "cp1"):
        shift(cluster, node, -30)
    restores.power_cycle(cluster, "cp1", "w1")
    eventually(lambda: (now := boot_ids(cluster)) and not now.items() & before.items(), "both kubelets report")
    eventually_runs(cluster, VERSION, cp1="A", w1="A")
    assert control_plane_days(cluster) == {364}
    assert "renewed the kubelet's certificate" in cluster.ssh("w1", "cat /var/log/monok8s/bootstrap.log")


def test_a_node_whose_certificate_is_still_to_come_waits_and_says_so(cluster):
    shift(cluster, "w1", 400, with_control_plane=False)
    cluster.ssh("w1", "reboot")
    eventually(lambda: "the clock is behind" in cluster.device_status("w1").get("waiting", ""), "it says so")
    assert "the clock is behind" in cluster.run("monok8s", "status")
    assert not cluster.at_console("w1", "pgrep -x kubelet")
    shift(cluster, "w1", 360, with_control_plane=False)
    eventually_runs(cluster, VERSION, cp1="A", w1="A")


def test_after_a_rotation_the_nodes_trust_the_new_key_alone(cluster):
    old = cluster.ssh("w1", "cat /opt/monok8s/config/release.pub")
    runbook.follow(cluster, "how-to/change-the-fleet.md", "Rotate the keys")
    (new,) = {cluster.ssh(node, "cat /opt/monok8s/config/release.pub") for node in ("cp1", "w1")}
    assert new != old and len(new.splitlines()) == 1
    check = "ssh-keygen -Y verify -f /tmp/s -I r -n release@monok8s.io -s manifest.json.sig <manifest.json"
    assert "Good" in cluster.ssh("cp1", f"echo r {new} >/tmp/s; cd /var/lib/monok8s-depot/v*/ && {check}")
