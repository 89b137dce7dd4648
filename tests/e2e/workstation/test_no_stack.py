"""A cluster from cluster.env files, with no Pulumi on the PATH. The tests run in this order."""

import json
import os
import re
import shutil

import pytest
import yaml

from monok8s.base import envfile
from monok8s.model import clusterenv
from monok8s_pulumi.workstation import cache
from support.lab.cluster import boot_ids, eventually_runs, rollout
from support.lab.stackless import Stackless
from support.lab.workstation import eventually, is_ready

pytestmark = pytest.mark.full

PLANE, PLANE_IP = "monok8s", "10.214.77.10"
WORKER, WORKER_HOST, WORKER_IP = "edge-1", "shelf-board", "10.214.77.11"
AWKWARD = """it's "ours": $HOME $(reboot) `id` \\ #1  # and more"""
CLUSTER_ENV, WORK = "/opt/monok8s/config/cluster.env", "configs/cluster.env.work"
OURS = "--namespace=monok8s-system"
RULES = "iptables-save | grep -v '^#' | sed 's/\\[[0-9:]*\\]//'; nft --stateless list tables"


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    machine = Stackless(tmp_path_factory.mktemp("no-stack"), cache.directory() / "test-no-stack/keys.json")
    yield machine
    if not os.environ.get("KEEP_LAB"):
        machine.discard()


def on(workstation, device, *command, stdin=""):
    return workstation.attempt("monok8s", "ssh", device, "--", *command, stdin=stdin, timeout=600)


def create(workstation, *what):
    workstation.run("kubectl", "apply", "--filename=-", stdin=workstation.run("ctl", "create", *what))


def token(workstation):
    return envfile.read((workstation.checkout / WORK).read_bytes(), WORK)["MKS_BOOTSTRAP_TOKEN"]


def runs(workstation, version, slot):
    eventually(lambda: all(map(is_ready, workstation.nodes().values())), "every Node is Ready")
    eventually_runs(workstation, version, **{PLANE: slot, WORKER: slot})


def test_the_defaults_and_an_address_make_a_control_plane(workstation):
    assert not shutil.which("pulumi", path=workstation.environment["PATH"])
    (workstation.checkout / "build.env.work").write_text("BOARD=lab\nKUBE_VERSION=v1.33.4\n")
    workstation.logged("monok8s", "keys", "new", str(workstation.keys))
    workstation.logged("make", "cluster-config", f"MKS_MGMT_ADDRESS={PLANE_IP}/24")
    workstation.logged("monok8s", "flash")
    workstation.logged("monok8s", "kubeconfig")
    workstation.run("kubectl", "wait", "--for=condition=Ready", "--timeout=180s", f"node/{PLANE}")
    assert re.search(rf"{PLANE} +control-plane +{PLANE_IP} +v1.33.4\S+ +A +Ready", workstation.run("monok8s", "status"))
    assert workstation.get("service", "kubernetes")["spec"]["clusterIP"] == "10.96.0.1"


def test_a_worker_joins_with_what_the_join_token_helper_wrote(workstation):
    workstation.run("monok8s", "join-token")
    settings = {
        "CLUSTER_ROLE": "worker",
        "HOSTNAME": WORKER_HOST,
        "NODE_NAME": WORKER,
        "MGMT_ADDRESS": f"{WORKER_IP}/24",
        "CLUSTER_NAME": AWKWARD,
    }
    said = workstation.logged("make", "cluster-config", *(f"MKS_{key}={value}" for key, value in settings.items()))
    said += workstation.logged("monok8s", "flash")
    assert token(workstation) not in said
    assert {(workstation.checkout / file).stat().st_mode & 0o777 for file in (WORK, "out/cluster.env")} == {0o600}
    runs(workstation, "v1.33.4", "A")
    assert workstation.ssh(WORKER, "cat /proc/sys/kernel/hostname") == WORKER_HOST
    assert token(workstation) not in workstation.ssh(WORKER, "cat /var/log/monok8s/*.log")


def test_a_value_is_still_text_on_the_node(workstation):
    read = "from monok8s.system.machine import Machine; print(Machine.this().config.cluster_name)"
    assert workstation.ssh(WORKER, "python3", "-c", read) == AWKWARD


def test_a_second_flash_writes_nothing_and_says_what_it_did_not_take(workstation):
    before = boot_ids(workstation)
    workstation.logged("monok8s", "flash")
    other = workstation.checkout / "out/other.env"
    other.write_text((workstation.checkout / "out/cluster.env").read_text() + "MKS_NODE_LABELS=a=b\n")
    assert "keeps its own MKS_NODE_LABELS" in workstation.logged("monok8s", "flash", str(other), fails=True)
    assert boot_ids(workstation) == before


def test_what_ctl_create_prints_can_be_applied(workstation):
    for what in ("crds", "agent", "controller"):
        create(workstation, what)
    for workload in ("daemonset/monok8s-agent", "deployment/monok8s-controller"):
        workstation.run("kubectl", "rollout", "status", OURS, workload, "--timeout=180s")

    def phases():
        found = workstation.get("monoksconfigs", OURS).get("items", [])
        return {item["metadata"]["name"]: item.get("status", {}).get("phase") for item in found}

    eventually(lambda: phases() == {PLANE: "Succeeded", WORKER: "Succeeded"}, "each node has reported", 120)
    assert token(workstation) not in json.dumps(workstation.get("monoksconfigs", OURS))


def test_the_sshd_pod_gives_a_shell_on_the_host(workstation, tmp_path):
    key, known = tmp_path / "key", tmp_path / "known_hosts"
    workstation.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(key))
    known.write_text("device " + workstation.ssh(WORKER, "ssh-keygen -y -f /data/ssh/host_key") + "\n")
    create(workstation, "sshd", f"--authorized-keys={key}.pub", f"--node={WORKER}")
    workstation.run("kubectl", "rollout", "status", OURS, "deployment/monok8s-sshd", "--timeout=120s")
    options = ("BatchMode=yes", "HostKeyAlias=device", f"UserKnownHostsFile={known}", "IdentitiesOnly=yes")
    ssh = ("ssh", "-Fnone", f"-i{key}", *(f"-o{option}" for option in options), f"root@{WORKER_IP}")
    look = "cat /data/machine-id; readlink /proc/self/ns/mnt /proc/self/ns/pid"
    assert workstation.run(*ssh, "-p2222", look).strip() == workstation.ssh(WORKER, look)
    assert "Permission denied" in workstation.attempt(*ssh, "true").stderr
    workstation.run("kubectl", "delete", OURS, "deployment/monok8s-sshd", "--cascade=foreground")


def everything(workstation, device):
    """All that `ctl init` sets up, with what would show that it was only made again."""
    folders = "/etc /opt/monok8s/config /var/lib/monok8s /var/lib/kubelet/config.yaml /var/lib/kubelet/pki"
    node = workstation.nodes()[device]
    pods = workstation.get("pods", "--all-namespaces", f"--field-selector=spec.nodeName={device}")["items"]
    # Timers write these two, whether or not init runs.
    files = f"find {folders} -type f ! -name time ! -name known-nodes.json -printf '%p %i %T@ %m\\n' | sort"
    return {
        "files": workstation.ssh(device, files).splitlines(),
        "rules": workstation.ssh(device, RULES).splitlines(),
        "network": workstation.ssh(device, "ip -brief -4 address; ip route").splitlines(),
        "services": workstation.ssh(device, "pgrep -x 'kubelet|containerd|etcd|kube-apiserver|kube-proxy'"),
        "node": [node["spec"], *(node["metadata"][key] for key in ("uid", "labels", "annotations"))],
        "containers": sorted(each["containerID"] for pod in pods for each in pod["status"]["containerStatuses"]),
    }


@pytest.mark.parametrize("device", [PLANE, WORKER])
def test_init_run_again_changes_nothing_and_preflight_passes(workstation, device):
    before = everything(workstation, device)
    workstation.ssh(device, "ctl preflight")
    workstation.ssh(device, "ctl init")
    after = everything(workstation, device)
    for part in before:
        assert after[part] == before[part], part


@pytest.mark.parametrize(("device", "role"), [(PLANE, "worker"), (WORKER, "control-plane")])
def test_a_role_that_contradicts_the_node_is_an_error(workstation, device, role):
    before = everything(workstation, device)
    wrong = f"(cat {CLUSTER_ENV}; echo MKS_CLUSTER_ROLE={role}) >/tmp/e; ctl init --env-file /tmp/e; s=$?; rm /tmp/e"
    result = on(workstation, device, f"{wrong}; exit $s")
    assert result.returncode == 1
    assert re.search(rf"step \d+ \(cluster\): .*calls it a {role}; set MKS_CLUSTER_ROLE back", result.stderr)
    assert everything(workstation, device) == before


def steps(workstation):
    return [line.split()[1] for line in workstation.ssh(WORKER, "ctl init --list").splitlines()]


def kill_init(workstation, device, when, pause_at=""):
    """Only `ctl` dies, as by the kernel's hand: a kubeadm that it has started lives on."""
    script = f"""
        rm -f /run/monok8s/paused; printf %s '{pause_at}' >/opt/monok8s/config/pause-at
        ctl init >/tmp/init.log 2>&1 </dev/null &
        until {when}; do kill -0 $! || {{ cat /tmp/init.log; exit 1; }}; sleep 0.05; done
        kill -KILL $!; wait $!; echo $?; rm -f /run/monok8s/paused /opt/monok8s/config/pause-at
    """
    assert workstation.ssh(device, script) == "137"


def kill_init_before(workstation, device, step):
    kill_init(workstation, device, "test -e /run/monok8s/paused", step)


def test_a_control_plane_whose_init_was_killed_finishes_on_the_next_run(workstation):
    for step in ("address", "cluster", steps(workstation)[-1]):
        kill_init_before(workstation, PLANE, step)
        workstation.ssh(PLANE, "ctl init")
        assert workstation.device_status(PLANE)["bootstrapped"]


def test_reset_leaves_no_rule_interface_mount_or_secret(workstation):
    used = token(workstation)
    container = {"name": "a", "image": "localhost/monok8s/node-control:local", "command": ["busybox", "sleep", "inf"]}
    container["volumeMounts"] = [{"name": "secret", "mountPath": "/secret"}]
    spec = {"nodeName": WORKER, "containers": [container], "terminationGracePeriodSeconds": 0}
    spec["volumes"] = [{"name": "secret", "secret": {"secretName": "tenant"}}]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "tenant"}, "spec": spec}
    workstation.run("kubectl", "create", "secret", "generic", "tenant", "--from-literal=word=hidden-in-a-volume")
    workstation.run("kubectl", "apply", "--filename=-", stdin=json.dumps(pod))
    workstation.run("kubectl", "wait", "--for=condition=Ready", "--timeout=120s", "pod/tenant")
    mounted = "grep -E 'kubelet|containerd|netns' /proc/1/mounts; true"
    links = "ls /sys/class/net -l | grep -E 'cni|veth|kube|dns'; true"
    # By standard input, or the search would find its own words.
    secrets = "grep -rlsF -D skip -f - /data /run /tmp /root --exclude-dir=ssh --exclude-dir=sshd; true"
    words = f"{used.partition('.')[2]}\nhidden-in-a-volume\n"
    keys = "grep -rlsE -D skip '^-----BEGIN .*PRIVATE KEY|client-key-data' /data /run /tmp /root | sort"

    def left():
        found = {"secrets": on(workstation, WORKER, secrets, stdin=words).stdout.strip()}
        looks = {"rules": RULES, "mounts": mounted, "links": links, "keys": keys}
        looks["processes"] = "pgrep -l 'kubelet|containerd|kube-proxy|pause'; true"
        return found | {name: workstation.ssh(WORKER, look) for name, look in looks.items()}

    assert all(left().values())
    workstation.ssh(WORKER, "ctl reset")
    after = left()
    assert after == dict.fromkeys(after, "") | {"keys": "/data/copies/data/ssh/host_key\n/data/ssh/host_key"}
    assert not workstation.device_status(WORKER)["member"]
    workstation.run("kubectl", "delete", "pod/tenant", f"node/{WORKER}", "--force")


def test_with_a_fresh_token_it_joins_again_though_killed_at_every_step(workstation):
    assert "join-token" in on(workstation, WORKER, "ctl init").stderr
    workstation.run("monok8s", "join-token")
    assert not on(
        workstation, WORKER, f"cat >>{CLUSTER_ENV}", stdin=(workstation.checkout / WORK).read_text()
    ).returncode
    workstation.ssh(WORKER, "ctl preflight")
    for step in steps(workstation):
        kill_init_before(workstation, WORKER, step)
        if step == "cluster":
            kill_init(workstation, WORKER, "test -e /etc/kubernetes/bootstrap-kubelet.conf")
            assert not workstation.device_status(WORKER)["member"]
    workstation.ssh(WORKER, "ctl init")
    runs(workstation, "v1.33.4", "A")


def test_an_osupgrade_moves_both_and_the_node_keeps_its_name(workstation):
    uids = {name: node["metadata"]["uid"] for name, node in workstation.nodes().items()}
    said = workstation.logged("monok8s", "publish", "out/catalog", f"--depot={PLANE}", "--kube-version=1.34.3")
    release, url = re.search(r"(\S+) for lab is in (http\S+)", said).groups()
    assert (
        yaml.safe_load((workstation.checkout / "out/catalog/catalog.json").read_text())["releases"][0]["id"] == release
    )
    create(workstation, "osupgrade", "--version=v1.34.3", f"--catalog={url}")
    ended = ("Succeeded", "Failed")
    eventually(lambda: rollout(workstation, "example").get("phase") in ended, "the rollout ends", 900, 2)
    assert rollout(workstation, "example")["phase"] == "Succeeded", workstation.run("monok8s", "status")
    runs(workstation, "v1.34.3", "B")
    assert {name: node["metadata"]["uid"] for name, node in workstation.nodes().items()} == uids
    assert workstation.ssh(WORKER, "cat /proc/sys/kernel/hostname") == WORKER_HOST
    assert clusterenv.parse(workstation.ssh(WORKER, "cat", CLUSTER_ENV).encode(), WORKER).cluster_name == AWKWARD


def test_a_control_plane_is_reset_only_on_purpose_and_forms_anew_though_killed_in_kubeadm(workstation):
    workstation.run("monok8s", "lab", "power-off", WORKER)
    assert "--erase-etcd" in on(workstation, PLANE, "ctl reset").stderr
    assert WORKER in workstation.nodes()
    workstation.ssh(PLANE, "ctl reset --erase-etcd")
    kill_init(workstation, PLANE, "test -d /var/lib/etcd/member")
    assert not workstation.device_status(PLANE)["member"]
    workstation.ssh(PLANE, "ctl init")
    workstation.run("monok8s", "kubeconfig")
    workstation.run("kubectl", "wait", "--for=condition=Ready", "--timeout=180s", f"node/{PLANE}")
    assert list(workstation.nodes()) == [PLANE]


def test_the_lab_is_removed_with_the_keys_alone(workstation):
    containers = ("docker", "ps", "--all", "--quiet", f"--filter=label=io.monok8s.address={WORKER_IP}/24")
    assert workstation.run(*containers)
    workstation.run("monok8s", "lab", "remove")
    assert not workstation.run(*containers)
    assert not workstation.state.exists()
