"""From `make up` to an upgraded cluster and back to nothing, on real parts. The tests run in this order."""

import base64
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from monok8s.base import paths
from support.lab.cluster import assert_cluster_runs, etcd_version, eventually_runs, system_pods
from support.lab.overlays import FAILING_INIT, lay_over
from support.lab.workload import service_answers, start_service
from support.lab.workstation import Workstation, alarms, eventually, is_ready

DEVICES = ("cp1", "w1")
HOST_SYSCTLS = (
    "vm/overcommit_memory",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/hostname",
    "net/nf_conntrack_max",
)


def host_state():
    return {name: path.read_text() for name in HOST_SYSCTLS if (path := Path("/proc/sys", name)).exists()}


def loop_devices():
    return {path.parts[-3] for path in Path("/sys/block").glob("loop*/loop/backing_file")}


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    machine = Workstation(tmp_path_factory.mktemp("main-job"), "test-main-job")
    machine.host_before, machine.loops_before = host_state(), loop_devices()
    # A run that was killed leaves its lab.
    machine.make("down")
    yield machine
    machine.discard()


def test_make_up_ends_with_a_working_cluster(workstation):
    assert alarms(workstation.make("up")) == []
    assert_cluster_runs(workstation, "v1.33.4", cp1="A", w1="A")
    assert etcd_version(workstation) == "3.5"
    outputs = json.loads(workstation.run("pulumi", "stack", "output", "--json"))
    assert outputs["kubeconfig"] == "[secret]"
    assert outputs["endpoint"] == outputs["nodes"]["cp1"]["address"] + ":6443"
    assert re.search(
        rf"w1 +worker +\S+ +{re.escape(outputs['release'])} +A +Ready", workstation.run("monok8s", "status")
    )


def test_a_pod_on_the_worker_reaches_a_service_on_the_control_plane(workstation):
    start_service(workstation)
    # The pod's own address arrives, so nothing on the way has rewritten it.
    assert workstation.get("pod", "client")["status"]["podIP"] in workstation.run("kubectl", "logs", "server")


def test_the_lab_has_no_way_out_and_leaves_the_host_alone(workstation):
    network = json.loads(workstation.run("docker", "network", "inspect", f"monok8s-{workstation.stack}"))[0]
    assert network["Options"]["com.docker.network.bridge.enable_ip_masquerade"] == "false"
    if "/run/monok8s" in workstation.environment.get("DOCKER_HOST", ""):
        assert network["Internal"], "our own engine has no firewall that would stand in the way"
    for device in DEVICES:
        assert workstation.ssh(device, "ip route show default") == ""
        capabilities = int(workstation.ssh(device, "grep CapBnd /proc/self/status").split()[1], 16)
        sys_module, sys_time = 1 << 16, 1 << 25
        assert capabilities & (sys_module | sys_time) == 0
        assert workstation.ssh(device, "ls /dev | grep -E 'watchdog|rtc'; find /proc/sysrq-trigger -type f; true") == ""
    assert host_state() == workstation.host_before


def test_the_root_holds_no_key_and_nothing_of_the_device_or_the_workstation(workstation):
    # A bind mount shows the root without what the boot has laid over it.
    workstation.ssh("w1", "mkdir /tmp/root && mount --bind / /tmp/root")
    listing = workstation.ssh("w1", "cd /tmp/root && find etc data var root opt").split()
    keys = workstation.ssh("w1", "grep -rlE -- '^-----BEGIN .*PRIVATE KEY' /tmp/root/etc /tmp/root/usr/local; true")
    workstation.ssh("w1", "umount /tmp/root")
    assert "etc/ssh/sshd_config" in listing
    assert [path for path in listing if re.search(r"host_.*key|workstation|cluster\.env|^data/|^var/", path)] == []
    assert keys == ""


def test_u_boots_own_tool_reads_the_boot_state(workstation):
    read = "echo '/dev/monok8s/bootstate 0x400000 0x200' > /tmp/env && fw_printenv -c /tmp/env mk_committed mk_format"
    assert workstation.ssh("cp1", read).split() == ["mk_committed=A", "mk_format=1"]


def test_a_second_make_up_changes_nothing(workstation):
    summary = workstation.make("up").partition("Resources:")[2].partition("Duration:")[0]
    assert re.fullmatch(r"\s*\d+ unchanged\s*", summary)
    workstation.run("pulumi", "config", "set", "version", "v1.33.4")
    assert workstation.changes() == {}


def test_a_newer_monok8s_previews_as_an_upgrade(workstation):
    added = workstation.checkout / "node-runtime/monok8s/newer.py"
    added.touch()
    preview = workstation.preview()
    added.unlink()
    assert re.search(r"because of: monok8s itself\.\s+Nodes will reboot, one at a time:\s+1\. cp1: ", preview)


def test_a_release_whose_init_fails_is_rolled_back(workstation):
    lay_over(workstation, FAILING_INIT)
    assert "because of: image.overlay.\n" in workstation.preview()
    output = workstation.up(fails=True)
    assert re.search(r"cp1 did not reach v1\.33\.4\S+: the trial boot was rolled back; its init failed", output)
    assert "boot.log: this init gives up" in output
    workstation.configure(image={"overlay": None})
    assert "Staging" not in workstation.up()
    eventually_runs(workstation, "v1.33.4", cp1="A", w1="A")


def test_a_new_version_previews_builds_and_the_rollout_alone(workstation):
    workstation.run("pulumi", "config", "set", "version", "1.34.3")
    touched = ["release-builder", "release-lab-root", "release-lab-bundle"]
    touched += ["rollout-depot", "rollout-upgrade", "rollout-follow", "join-encryption"]
    assert workstation.changes() == dict.fromkeys(touched, "update")
    plan = workstation.preview()
    assert alarms(plan) == []
    assert re.search(r"1\. cp1: v1\.33\.4\S+ to v1\.34\.3\S+; the API is unavailable meanwhile\s+2\. w1: ", plan)


def test_the_upgrade_moves_both_nodes_and_keeps_their_data(workstation):
    workstation.run("kubectl", "create", "configmap", "kept", "--from-literal=written=before")
    for device in DEVICES:
        workstation.ssh(device, "echo before > /var/kept; echo before > /etc/lost")
    workstation.run("kubectl", "delete", "clusterrolebinding", "kubeadm:get-nodes")
    output = workstation.up()
    assert alarms(output) == []
    assert workstation.get("clusterrolebinding", "kubeadm:get-nodes")["roleRef"]["name"] == "kubeadm:get-nodes"
    assert workstation.ssh("cp1", f"ls {paths.ROLES_UPGRADED}") == str(paths.ROLES_UPGRADED)
    phases = re.findall(r" (cp1|w1): (Staging|Verifying|Succeeded) v1\.34\.3", output)
    order = list(dict.fromkeys(phase for phase in phases if phase[1] != "Verifying"))
    assert order == [("cp1", "Staging"), ("cp1", "Succeeded"), ("w1", "Staging"), ("w1", "Succeeded")]
    assert_cluster_runs(workstation, "v1.34.3", cp1="B", w1="B")
    assert etcd_version(workstation) == "3.6"
    stored = workstation.get("configmap", "kubeadm-config", "--namespace=kube-system")["data"]["ClusterConfiguration"]
    assert yaml.safe_load(stored)["etcd"]["local"]["imageTag"].startswith("3.6.")
    assert workstation.get("configmap", "kept")["data"] == {"written": "before"}
    for device in DEVICES:
        assert workstation.ssh(device, "cat /var/kept; cat /etc/lost 2>/dev/null; true") == "before"
        assert "boot.log" not in workstation.ssh(device, "ls -l /proc/1/fd"), "init would keep /data from closing"
        assert "Read-only file system" in workstation.attempt("monok8s", "ssh", device, "--", "touch", "/x").stderr
    eventually(lambda: service_answers(workstation), "the Service answers")
    assert workstation.changes() == {}


def test_going_back_a_minor_fails_the_preview(workstation):
    workstation.run("pulumi", "config", "set", "version", "1.33.4")
    assert "cannot go back a minor" in workstation.logged("pulumi", "preview", "--non-interactive", fails=True)
    workstation.run("pulumi", "config", "set", "version", "1.34.3")


def test_the_cluster_returns_by_itself_after_a_power_cut(workstation):
    def boots():
        return {
            name: node["status"]["nodeInfo"]["bootID"] for name, node in workstation.nodes().items() if is_ready(node)
        }

    before = boots()
    for device in DEVICES:
        workstation.run("monok8s", "lab", "power-off", device)
    assert "does not answer" in workstation.run("monok8s", "status")
    assert "there is no plan to show" in workstation.preview()
    for device in reversed(DEVICES):
        workstation.run("monok8s", "lab", "power-on", device)
    eventually(lambda: len(set(boots().items()) - set(before.items())) == 2, "both nodes are Ready in a new boot")
    eventually(lambda: service_answers(workstation), "the Service answers")
    eventually(lambda: all(map(is_ready, system_pods(workstation) or [{"status": {}}])), "every system pod is Ready")
    assert_cluster_runs(workstation, "v1.34.3", cp1="B", w1="B")


def test_no_secret_is_in_the_state_or_a_log(workstation):
    keys = json.loads(workstation.run("monok8s", "keys", "export"))
    user = yaml.safe_load(workstation.run("pulumi", "stack", "output", "kubeconfig", "--show-secrets"))["users"][0]
    tokens = workstation.get(
        "secrets", "--namespace=kube-system", "--field-selector=type=bootstrap.kubernetes.io/token"
    )
    secrets = [base64.b64decode(token["data"]["token-secret"]).decode() for token in tokens["items"]]
    secrets += [keys["accessSeed"], keys["releaseSeed"], keys["hostSeed"], user["user"]["client-key-data"][60:120]]
    places = {
        "export": workstation.run("pulumi", "stack", "export"),
        "output": "".join(workstation.transcript),
        "state": "".join(file.read_text(errors="replace") for file in workstation.state.rglob("*") if file.is_file()),
    }
    for device in DEVICES:
        places[f"{device}'s logs"] = workstation.ssh(
            device, "cat /var/log/monok8s/*.log /var/log/pods/monok8s*/*/*.log"
        )
        places[f"{device}'s console"] = workstation.run("docker", "logs", workstation.container(device))
    for place, text in places.items():
        assert text, place
        assert not any(secret in text for secret in secrets), place
        # An Event's name, such as server.18f4779bb79bb854, has a token's shape but only hex digits.
        assert not re.search(r"PRIVATE KEY|\b[a-z0-9]{6}\.(?![0-9a-f]{16})[a-z0-9]{16}\b", text), place


def disk_stamps(workstation):
    """Any write to a loop device moves its file's time."""
    return [workstation.beside_disk(device, "stat", "--format=%y %b", "/disk/disk.img") for device in DEVICES]


def test_a_lost_state_flashes_no_running_device(workstation):
    workstation.run("monok8s", "keys", "export", "../keys.json")
    boots = {name: node["status"]["nodeInfo"]["bootID"] for name, node in workstation.nodes().items()}
    shutil.rmtree(workstation.state)
    output = workstation.make("up", fails=True)
    assert re.search(r"refusing to flash (cp1|w1): .* not the one of this stack's", output)
    assert "monok8s keys import" in output
    assert {name: node["status"]["nodeInfo"]["bootID"] for name, node in workstation.nodes().items()} == boots


def test_a_lost_state_flashes_no_device_in_the_installer(workstation):
    for device in DEVICES:
        workstation.run("monok8s", "lab", "power-on", device, "--installer")
    for device in DEVICES:
        seeded = ("docker", "exec", workstation.container(device), "test", "-e", "/seed.json")
        eventually(lambda: workstation.attempt(*seeded).returncode == 0, "the installer runs")  # noqa: B023
    before = disk_stamps(workstation)
    output = workstation.up(fails=True)
    assert re.search(r"refusing to flash \w+: /dev/labdisk holds the device \w+ of another stack", output)
    assert re.search(r"set devices\.\w+\.wipe to disk-[0-9a-f]{12}", output)
    assert disk_stamps(workstation) == before


def test_the_exported_keys_take_the_fleet_back_without_a_flash(workstation):
    workstation.run("monok8s", "keys", "import", "../keys.json")
    assert "flashing" not in workstation.up()
    assert workstation.get("configmap", "kept")["data"] == {"written": "before"}
    assert [workstation.ssh(device, "cat /var/kept") for device in DEVICES] == ["before", "before"]


def test_make_down_with_the_devices_off_leaves_nothing(workstation):
    assert len(workstation.leftovers()) == 5
    for device in DEVICES:
        workstation.run("monok8s", "lab", "power-off", device)
    stack_file = workstation.stack_file.read_text()
    assert alarms(workstation.make("down")) == []
    assert workstation.leftovers() == []
    assert workstation.stack_file.read_text() == stack_file
    eventually(lambda: loop_devices() <= workstation.loops_before, "the loop devices are gone", 30)
    assert f"monok8s-{workstation.stack}" not in Path("/proc/mounts").read_text()


def test_an_up_that_was_killed_in_a_flash_finishes_the_next_time(workstation):
    workstation.kill_up_at("writing rootfsA")
    assert "flashing" in workstation.make("up")
    assert_cluster_runs(workstation, "v1.34.3", cp1="A", w1="A")


def test_make_down_with_the_devices_running_leaves_nothing(workstation):
    workstation.make("down")
    assert workstation.leftovers() == []
    eventually(lambda: loop_devices() <= workstation.loops_before, "the loop devices are gone", 30)
