"""One control plane through changes, old certificates and restores. The tests run in this order."""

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
from support.cluster import apply, boot_ids, cordoned, eventually_runs
from support.workstation import IMAGE, eventually, is_ready, lab

pytestmark = pytest.mark.full
VERSION = "v1.34.3"
# As if they had been issued on another day.
SHIFT = """
import os, sys
from monok8s.host import certificates as c, paths
from monok8s.model.certificates import authority_of
c._period = lambda _: ["-not_before", sys.argv[1], "-not_after", sys.argv[2]]
for leaf in c.of_control_plane():
    c.put(c.file_of(leaf.name), c.signed_again(c.pem_in(c.file_of(leaf.name)), authority_of(leaf.name), 0))
sys.stdout.buffer.write(c.signed_again(sys.stdin.buffer.read(), "ca", 0))
os.sync()
"""
KUBELET = "/var/lib/kubelet/pki/kubelet-client-current.pem"


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "years", VERSION)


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


def test_a_worker_is_added_and_a_live_one_is_drained_and_removed(workstation):
    workstation.configure(cluster={"backups": {"every": "1m", "keep": 2}})
    workstation.make("up")
    apply(workstation, web())
    eventually(lambda: "w1" in web_nodes(workstation), "w1 has a pod")
    runbook.follow(workstation, "fleet.md", "Add a device")
    runbook.follow(workstation, "fleet.md", "Remove a device")
    eventually_runs(workstation, VERSION, cp1="A", w2="A")
    assert "w1" not in eventually(lambda: web_nodes(workstation), "the pods run")


def test_labels_and_taints_follow_the_configuration_and_others_stay(workstation):
    def marks():
        node = workstation.nodes()["w2"]
        labels = {key for key in node["metadata"]["labels"] if "/" not in key}
        return labels, {taint["key"] for taint in node["spec"].get("taints", [])}

    workstation.run("kubectl", "label", "node", "w2", "mine=1")
    workstation.run("kubectl", "taint", "node", "w2", "mine=1:PreferNoSchedule")
    runbook.follow(workstation, "fleet.md", "Change labels and taints")
    assert marks() == ({"mine", "rack"}, {"mine", "gpu"})
    workstation.configure(devices={"w2": {"role": "worker", "board": "lab"}})
    workstation.up()
    assert marks() == ({"mine"}, {"mine"})
    assert "rack" not in workstation.ssh("w2", "cat /opt/monok8s/config/cluster.env")


def test_reboot_and_shutdown_drain_first_and_leave_no_cordon(workstation):
    before = boot_ids(workstation)
    runbook.follow(workstation, "fleet.md", "Reboot and shut down")
    assert not set(before.items()) & set(boot_ids(workstation).items())
    assert cordoned(workstation) == ["w2"]
    assert eventually(lambda: web_nodes(workstation), "the pods run") == {"cp1"}
    state = ("docker", "inspect", "--format={{.State.Status}}", workstation.container("w2"))
    eventually(lambda: workstation.run(*state).strip() == "exited", "w2 is off")
    workstation.run("monok8s", "lab", "power-on", "w2")
    eventually(lambda: not cordoned(workstation), "the cordon has ended")


def test_certificates_with_ten_days_left_are_renewed_with_no_reboot(workstation):
    before = boot_ids(workstation)
    shift(workstation, "w2", 10)
    assert control_plane_days(workstation) == {9}
    # In place of the hour that the node would wait, and of the kubelet's timer.
    workstation.ssh("cp1", "touch /run/monok8s/bootstrapped")
    workstation.ssh("w2", "rc-service kubelet restart")
    eventually(lambda: kubelet_days(workstation, "w2") > 360, "the kubelet has renewed its own")
    eventually(lambda: control_plane_days(workstation) == {364}, "the control plane has renewed its own")
    eventually_runs(workstation, VERSION, cp1="A", w2="A")
    assert (served_days(workstation, 6443), boot_ids(workstation)) == (364, before)


@pytest.mark.parametrize("left", [10, -10])
def test_the_stacks_kubeconfig_is_renewed(workstation, left):
    state = json.loads(workstation.run("pulumi", "stack", "export", "--show-secrets"))
    (formed,) = (r for r in state["deployment"]["resources"] if r["urn"].endswith("Command::cluster"))
    first = json.loads(formed["outputs"]["stdout"]["plaintext"])
    data = re.search(r"client-certificate-data: (\S+)", first)[1]
    old = shifted(workstation, base64.b64decode(data).decode(), left, with_control_plane=False)
    formed["outputs"]["stdout"]["plaintext"] = json.dumps(first.replace(data, base64.b64encode(old.encode()).decode()))
    workstation.run("pulumi", "stack", "import", stdin=json.dumps(state))
    workstation.up()
    assert kubeconfig_days(workstation.run("pulumi", "stack", "output", "--show-secrets", "kubeconfig")) >= 180
    assert kubeconfig_days(Path(workstation.environment["KUBECONFIG"]).read_text()) >= 180
    assert (sorted(workstation.nodes()), workstation.changes()) == (["cp1", "w2"], {})


def test_a_cluster_that_was_off_until_all_had_expired_comes_back_by_itself(workstation):
    def named_key():
        digest = workstation.ssh("w2", f"openssl x509 -in {KUBELET} -noout -pubkey | sha256sum").split()[0]
        return workstation.nodes()["w2"]["metadata"]["annotations"]["monok8s.io/kubelet-key"] == digest

    eventually(named_key, "the Node names the key that it took in the last chapter")
    before = boot_ids(workstation)
    for node in ("w2", "cp1"):
        shift(workstation, node, -30)
    for power in ("power-off", "power-on"):
        for node in ("cp1", "w2"):
            workstation.run("monok8s", "lab", power, node)
    eventually(lambda: (now := boot_ids(workstation)) and not now.items() & before.items(), "both kubelets report")
    eventually_runs(workstation, VERSION, cp1="A", w2="A")
    assert control_plane_days(workstation) == {364}
    assert "renewed the kubelet's certificate" in workstation.ssh("w2", "cat /var/log/monok8s/bootstrap.log")


def test_a_node_whose_certificate_is_still_to_come_waits_and_says_so(workstation):
    shift(workstation, "w2", 400, with_control_plane=False)
    workstation.ssh("w2", "reboot")
    eventually(lambda: "the clock is behind" in workstation.device_status("w2").get("waiting", ""), "it says so")
    assert "the clock is behind" in workstation.run("monok8s", "status")
    assert not workstation.at_console("w2", "pgrep -x kubelet")
    shift(workstation, "w2", 360, with_control_plane=False)
    eventually_runs(workstation, VERSION, cp1="A", w2="A")


def test_after_a_rotation_the_nodes_trust_the_new_key_alone(workstation):
    old = workstation.ssh("w2", "cat /opt/monok8s/config/release.pub")
    runbook.follow(workstation, "fleet.md", "Rotate the release key")
    (new,) = {workstation.ssh(node, "cat /opt/monok8s/config/release.pub") for node in ("cp1", "w2")}
    assert new != old and len(new.splitlines()) == 1
    check = "ssh-keygen -Y verify -f /tmp/s -I r -n release@monok8s.io -s manifest.json.sig <manifest.json"
    assert "Good" in workstation.ssh("cp1", f"echo r {new} >/tmp/s; cd /var/lib/monok8s-depot/v*/ && {check}")


def test_a_scheduled_snapshot_takes_the_cluster_back_and_a_damaged_one_changes_nothing(workstation):
    stored = re.findall(r"\S+-scheduled-\S+", workstation.run("monok8s", "backup", "--list"))
    assert len(stored) == 2
    workstation.run("monok8s", "backup", "cluster.backup", "--from", stored[-1])
    workstation.run("kubectl", "delete", "deployment", "web")
    plain_copy(workstation)
    snapshot = bytearray((workstation.checkout / "snapshot.db").read_bytes())
    snapshot[-40] ^= 1
    (workstation.checkout / "snapshot.db").write_bytes(snapshot)
    damaged = ("monok8s", "restore", "--snapshot=snapshot.db", "--pki=pki", "--replace")
    assert "Nothing was changed" in workstation.logged(*damaged, fails=True)
    assert sorted(workstation.nodes()) == ["cp1", "w2"]
    runbook.follow(workstation, "backups.md", "Go back to an earlier day")
    eventually(lambda: web_nodes(workstation), "the Deployment is back")
    assert "-restore-" in workstation.run("monok8s", "backup", "--list")


def plain_copy(workstation):
    """As the administrator of any kubeadm cluster would make it."""
    client = "--cacert=pki/etcd/ca.crt --cert=pki/etcd/server.crt --key=pki/etcd/server.key"
    save = f"cd /etc/kubernetes && etcdctl {client} snapshot save /tmp/snapshot.db >&2"
    workstation.run("sh", "-c", f"monok8s ssh cp1 -- '{save} && tar -c pki -C /tmp snapshot.db' | tar -x")


def test_a_new_stack_takes_over_another_cluster_from_its_snapshot_and_pki(workstation):
    ours = "--selector=app.kubernetes.io/part-of=monok8s"
    kinds = "deployments,daemonsets,crds,clusterroles,clusterrolebindings,validatingadmissionpolicybindings"
    workstation.run("kubectl", "delete", kinds, "--all-namespaces", ours)
    workstation.run("kubectl", "delete", "node", "w2")
    workstation.run("kubectl", "label", "node", "cp1", "monok8s.io/stack-")
    plain_copy(workstation)
    workstation.make("down")
    workstation.reset_configuration()
    devices = {"cp1": None, "cp5": {"role": "control-plane", "board": "lab"}}
    workstation.configure(version=VERSION, devices=devices)
    workstation.make("up")
    runbook.follow(workstation, "backups.md", "Take over another kubeadm cluster")
    eventually_runs(workstation, VERSION, cp5="A", w1="A")
    eventually(lambda: web_nodes(workstation) and web_nodes(workstation) <= {"cp5", "w1"}, "the Deployment runs")
    assert workstation.changes() == {}


def test_a_backup_moves_the_cluster_to_a_virtual_ip(workstation):
    (workstation.checkout / "cluster.backup").unlink()
    runbook.follow(workstation, "backups.md", "Fetch a backup")
    address = workstation.run("pulumi", "stack", "output", "endpoint").rpartition(".")[0] + ".100"
    workstation.configure(cluster={"virtualIP": address})
    assert "move the cluster with a backup" in workstation.logged("pulumi", "preview", fails=True)
    for name in ("cp5", "w1"):
        workstation.run("pulumi", "config", "set", "--path", f"devices.{name}.generation", "2")
        workstation.run("monok8s", "lab", "power-on", name, "--installer")
    workstation.up(fails=True)
    runbook.follow(workstation, "backups.md", "Rebuild from a backup")
    assert f"{address}:6443" in Path(workstation.environment["KUBECONFIG"]).read_text()
    eventually_runs(workstation, VERSION, cp5="A", w1="A")
    eventually(lambda: web_nodes(workstation), "the Deployment runs")
