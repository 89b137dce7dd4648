"""docs/how-to/monitor.md, on one node."""

import base64
import json
import os
import re
import secrets
import signal
import subprocess
import time
import urllib.request

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from monok8s.boot.rules import layout
from support import leaks
from support.lab.cluster import apply
from support.lab.workstation import ROOT, eventually, is_ready

pytestmark = pytest.mark.full
LOOK, ACKNOWLEDGE, _ = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/how-to/monitor.md").read_text(), re.DOTALL)
PROVIDER_SECRET, STORED_SECRET = "plums and 7 pears/today", "correct-horse-battery"
# Killing a container unmounts its filesystems. EXT4_IOC_SHUTDOWN first drops whatever the journal has not yet written.
STOP_WRITING = """
import fcntl, os, struct
data = os.open("/data", os.O_RDONLY)
assert os.fstat(data).st_dev == os.stat("/dev/monok8s/data").st_rdev
fcntl.ioctl(data, 0x8004587D, struct.pack("I", 2))
"""


@pytest.fixture
def cluster(lone_cluster):
    return lone_cluster


def status(cluster):
    return json.loads(cluster.run("monok8s", "status", "--json"))


def warnings(cluster):
    return {warning["kind"]: warning["message"] for warning in status(cluster)["warnings"]}


def logs(cluster, *arguments):
    return cluster.run("monok8s", "logs", "cp1", *arguments)


def scrape(cluster, port):
    address = status(cluster)["devices"][0]["address"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}:{port}/metrics", timeout=10) as answer:
        families = list(text_string_to_metric_families(answer.read().decode()))
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def start_and_wait(cluster):
    cluster.run("monok8s", "lab", "power-on", "cp1")
    eventually(lambda: cluster.device_status("cp1").get("bootstrapped"), "cp1 is back")


def cut_and_damage(cluster, *requests):
    cluster.run("monok8s", "lab", "power-off", "cp1")
    data = f"/disk/disk.img?offset={layout.data(24 << 30).start}"
    # The loop device holds that lock until the last boot's filesystems are gone.
    script = 'data=$1; shift; printf "%s\\n" "$@" | flock /disk/disk.img debugfs -w -f - "$data"'
    cluster.beside_disk("cp1", "sh", "-c", script, "sh", data, *requests)


def test_the_pages_commands_run_and_a_new_cluster_draws_no_warning(cluster):
    said = cluster.logged("bash", "-ec", LOOK)
    print(cluster.run("monok8s", "status"))
    assert re.search(r"cp1 +[0-9.]+ GiB of [0-9.]+ GiB +- +- +20[0-9-]{8} +[0-9]", said)
    assert re.search(r"etcd: cp1 \(leader, 3\.5\.[0-9]+, [0-9]+ MiB\)", said)
    assert re.search(r"Certificates: CA until 20\S+, kubeconfig until 20", said)
    assert "(release-agent)" in said and '"caller":"etcdserver' in said
    eventually(lambda: "kept; the last at" in cluster.run("monok8s", "status"), "a backup has been taken", 120)
    assert warnings(cluster).keys() == {"end-of-life"}
    bundle = leaks.unpacked(cluster.checkout / "support.tar.gz")
    assert bundle["missing.txt"] == ""
    assert not [name for name, text in bundle.items() if re.search(r"^sh: .*not found", text, re.MULTILINE)]


def test_the_agent_and_the_controller_serve_metrics(cluster):
    release = cluster.device_status("cp1")["release"]
    agent, controller = scrape(cluster, 7490), scrape(cluster, 7491)
    assert agent["monok8s_node_info", "cp1", release, "A"] == agent["monok8s_etcd_member_healthy", "cp1"] == 1
    assert 0 < agent["monok8s_data_free_bytes",] < agent["monok8s_data_size_bytes",]
    assert agent["monok8s_certificate_expiry_timestamp_seconds", "false", "apiserver"] > time.time() + 300 * 86400
    assert controller["monok8s_upgrade_phase", "Succeeded", "monok8s"] == controller["monok8s_controller_leader",] == 1
    print(cluster.ssh("cp1", "ps -eo rss,args | grep '[c]tl '"))


def test_a_disk_that_fills_draws_a_warning(cluster):
    data = status(cluster)["devices"][0]["report"]["data"]
    cluster.ssh("cp1", f"fallocate -l {data['freeBytes'] - data['totalBytes'] * 19 // 100} /data/filler")
    assert "data has only" in warnings(cluster)["disk"]
    cluster.ssh("cp1", "rm /data/filler")


@pytest.fixture
def planted(cluster):
    """Every kind of secret, where it belongs, and then in the logs of a service and of a pod."""
    console = subprocess.check_output(["openssl", "passwd", "-6", "-stdin"], input="plums", text=True).strip()
    token = cluster.ssh("cp1", "kubeadm", "token", "create")
    certificate_key = secrets.token_hex(32)
    added = f"MKS_CONSOLE_PASSWORD_HASH='{console}'\nMKS_CONTROL_PLANE_CERT_KEY={certificate_key}\n"
    cluster.run("monok8s", "ssh", "cp1", "--", "cat >> /opt/monok8s/config/cluster.env", stdin=added)
    settings = {
        "credentialProviders": [{"name": "false", "matchImages": ["registry.invalid"]}],
        "credentialProviderDir": "/usr/bin",
        "credentialProviderSecrets": {"false": {"LOGIN": PROVIDER_SECRET}},
    }
    give = "cat > /tmp/settings.json && ctl settings apply /tmp/settings.json"
    cluster.run("monok8s", "ssh", "cp1", "--", give, stdin=json.dumps(settings))
    data = {"word": leaks.b64(STORED_SECRET)}
    apply(cluster, {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "mine"}, "data": data})
    keys = json.loads(cluster.run("monok8s", "keys", "export"))
    user = yaml.safe_load(cluster.run("kubectl", "config", "view", "--raw"))["users"][0]["user"]
    files = ("/etc/kubernetes/pki/ca.key", "/etc/kubernetes/pki/sa.key", "/data/ssh/host_key")
    found = {name: cluster.ssh("cp1", "cat", name) for name in files} | {
        **{name: seed for name, seed in keys.items() if name.endswith("Seed")},
        "kubeconfig": base64.b64decode(user["client-key-data"]).decode(),
        "bootstrap token": token.partition(".")[2],
        "certificate key": certificate_key,
        "console hash": console,
        "provider": PROVIDER_SECRET,
        "Secret": STORED_SECRET,
    }
    # Stored nowhere, so it is known only by the shape that it has as a whole.
    account = cluster.run("kubectl", "create", "token", "default").strip()
    found["account's token"] = account.rpartition(".")[2]
    spelt = [form for name, secret in found.items() if name != "account's token" for form in leaks.spellings(secret)]
    text = "".join(f"planted {form} here\n" for form in (*spelt, token, account, leaks.b64(account)))
    into = "tee -a /var/log/monok8s/containerd.log /var/log/pods/kube-system_kube-scheduler-*/*/*.log > /dev/null"
    cluster.run("monok8s", "ssh", "cp1", "--", into, stdin=text)
    cluster.run("kubectl", "label", "node", "cp1", f"note={STORED_SECRET}")
    return found


def test_a_support_bundle_holds_no_secret(cluster, planted):
    in_the_clear = leaks.found({"log": logs(cluster, "containerd", "--lines=all")}, planted)
    assert {name for name, _ in in_the_clear} == planted.keys()
    began = time.monotonic()
    file = cluster.checkout / cluster.run("monok8s", "support-bundle").strip()
    print(f"the bundle took {time.monotonic() - began:.0f} s, and has {file.stat().st_size} bytes")
    bundle = leaks.unpacked(file)
    assert leaks.found(bundle, planted) == set()
    for name in ("logs/current/containerd.log", "logs/pods/kube-scheduler-cp1/kube-scheduler.log"):
        assert bundle[f"devices/cp1/{name}"].count("planted ") > 100
    assert json.loads(bundle["cluster/nodes.json"])["items"][0]["metadata"]["labels"]["note"] == "[secret]"
    assert "MKS_HOSTNAME=cp1" in bundle["devices/cp1/cluster.env"]


def test_with_the_api_down_its_log_is_followed_into_its_next_run(cluster, planted, tmp_path):
    with (tmp_path / "followed").open("w") as output:
        # A suite that a script runs in the background has SIGINT ignored.
        command = ("env", "--default-signal=INT", "monok8s", "logs", "cp1", "kube-apiserver", "--follow", "--lines=1")
        following = cluster.start(*command, stdout=output, start_new_session=True)
    try:
        eventually((tmp_path / "followed").read_text, "the last line is printed")
        server = cluster.ssh("cp1", "pgrep -x kube-apiserver")
        cluster.ssh("cp1", f"kill -STOP {server}")
        said = cluster.run("monok8s", "status")
        assert "Cluster: the API does not answer" in said and "etcd: cp1 (leader" in said
        assert len(logs(cluster, "etcd", "-n", "3").splitlines()) == 3
        assert "Secrets could not be read" in cluster.logged("monok8s", "support-bundle", "down.tar.gz")
        bundle = leaks.unpacked(cluster.checkout / "down.tar.gz")
        assert "planted " in bundle["devices/cp1/logs/current/containerd.log"]
        # Only the API knows these two.
        assert {name for name, _ in leaks.found(bundle, planted)} <= {"Secret", "bootstrap token"}
        # The kubelet may have come first.
        cluster.ssh("cp1", f"kill -KILL {server}; true")
        eventually(lambda: "Serving securely" in (tmp_path / "followed").read_text(), "the next run is printed")
    finally:
        os.killpg(following.pid, signal.SIGINT)
        following.wait()
    assert "Serving securely" in logs(cluster, "kube-apiserver", "--previous", "--lines=all")
    eventually(lambda: not cluster.ssh("cp1", "pgrep -x tail; true"), "nothing is left on the node", 60)
    eventually(cluster.nodes, "the API answers")


def test_a_log_rotates_while_its_service_holds_it_open(cluster):
    log = "/var/log/monok8s/sshd.log"
    cluster.ssh("cp1", f"seq -f 'filler %070.0f' 60000 >> {log}")
    eventually(lambda: int(cluster.ssh("cp1", f"stat -c %s {log}")) < 1 << 20, "the chore has run", 120, 3)
    assert cluster.ssh("cp1", f"head -c 8 {log} | tr '\\0' 0").isalpha()
    lines = logs(cluster, "sshd", "--lines=1000").splitlines()
    assert len(lines) == 1000 and f"filler {60000:070}" in lines


def test_data_is_not_read_through_after_a_shutdown(cluster):
    boot = cluster.ssh("cp1", "cat /proc/sys/kernel/random/boot_id; echo last words >> /var/log/monok8s/sshd.log")
    cluster.attempt("monok8s", "ssh", "cp1", "--", "reboot")
    asking = ("monok8s", "ssh", "cp1", "--", "cat /proc/sys/kernel/random/boot_id")
    eventually(lambda: cluster.attempt(*asking).stdout.strip() not in ("", boot), "cp1 has started again")
    assert re.findall("^e2fsck .*", logs(cluster, "data-check"), re.MULTILINE) == ["e2fsck -p"]
    assert "last words" in logs(cluster, "sshd", "--previous")
    assert "last words" not in logs(cluster, "sshd")
    assert "no logs of a failed trial" in cluster.logged("monok8s", "logs", "cp1", "--trial", fails=True)
    eventually(lambda: cluster.device_status("cp1").get("bootstrapped"), "cp1 is back")


def store_something(cluster):
    cluster.run("kubectl", "create", "configmap", "kept")
    cluster.ssh("cp1", "mkdir /data/victim && echo one > /data/victim/file && echo two > /data/plain && sync")


def test_data_is_checked_after_a_power_cut_and_needs_no_repair(cluster):
    store_something(cluster)
    cluster.ssh("cp1", "python3", "-c", STOP_WRITING)
    cluster.run("monok8s", "lab", "power-off", "cp1")
    start_and_wait(cluster)
    print(said := logs(cluster, "data-check"))
    assert "recovering journal" in said and "e2fsck -fp" in said
    assert "repair" not in warnings(cluster)


def test_damage_is_repaired_and_status_tells_until_it_is_acknowledged(cluster):
    store_something(cluster)
    cut_and_damage(cluster, "set_inode_field /plain links_count 5", "feature needs_recovery")
    cluster.run("monok8s", "lab", "power-on", "cp1")
    eventually(lambda: cluster.device_status("cp1"), "cp1 answers")
    assert re.match(r"data was repaired at 20", warnings(cluster)["repair"])

    cut_and_damage(cluster, "clri /victim", "clri /machine-id", "feature needs_recovery")
    start_and_wait(cluster)
    assert "Warning: cp1: data was badly damaged and was salvaged" in cluster.run("monok8s", "status")
    assert "one" in cluster.ssh("cp1", "cat /data/lost+found/*").split()
    eventually(lambda: cluster.get("configmap", "kept"), "etcd has what it had")
    eventually(lambda: is_ready(cluster.nodes()["cp1"]), "cp1 is Ready")
    assert "ref count is 5" in cluster.run("bash", "-ec", ACKNOWLEDGE)
    assert "repair" not in warnings(cluster)


def test_a_device_whose_data_is_lost_stays_where_it_can_be_reinstalled(cluster):
    cut_and_damage(cluster, "clri /config", "clri /copies", "feature needs_recovery")
    cluster.run("monok8s", "lab", "power-on", "cp1")
    eventually(lambda: "in the installer" in cluster.run("monok8s", "status"), "cp1 has given up its slot", 120)
    assert cluster.logged("docker", "logs", cluster.container("cp1")).count("has lost cluster.env") == 1
