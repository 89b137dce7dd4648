"""A `qemu` worker, with real U-Boot and the built kernel, from a blank disk through one upgrade."""

import time

import pytest

from support.lab import workstation as workstations
from support.lab.cluster import eventually_runs
from support.lab.restores import power_cycle
from support.lab.workstation import eventually, is_ready

pytestmark = pytest.mark.full
WORKER = {"role": "worker", "board": "qemu"}


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from workstations.lab(tmp_path_factory, "qemu", "1.34.0")


def test_it_joins_as_a_ready_node(workstation):
    workstation.configure(devices={"w1": WORKER})
    workstation.make("up")
    node = workstation.nodes()["w1"]
    assert is_ready(node)
    assert node["metadata"]["labels"]["node.kubernetes.io/instance-type"] == "qemu"
    assert node["status"]["nodeInfo"]["kernelVersion"].startswith("6.12.")
    eventually_runs(workstation, "v1.34.0", cp1="A", w1="A")
    assert workstation.changes() == {}


def test_its_checks_pass(workstation):
    assert "dm-verity" in workstation.logged("monok8s", "check", "w1")


def test_its_pods_reach_a_service(workstation):
    ask = "import socket; socket.create_connection(('10.96.0.1', 443), 30); print('reached')"
    placed = '{"spec": {"nodeName": "w1"}}'
    options = (f"--image={workstations.IMAGE}", "--restart=Never", f"--overrides={placed}")
    workstation.run("kubectl", "run", "ask", *options, "--command", "--", "python3", "-c", ask)
    eventually(lambda: workstation.get("pod", "ask")["status"]["phase"] in ("Succeeded", "Failed"), "the pod ends")
    assert workstation.run("kubectl", "logs", "ask").strip() == "reached"
    workstation.run("kubectl", "delete", "pod", "ask")


def test_its_runtime_has_a_boards_limits_and_outlives_pods(workstation):
    assert (
        workstation.ssh("w1", "grep 'open files' /proc/$(pgrep -xo containerd)/limits").split()[3:5] == ["1048576"] * 2
    )
    scores = "cat /proc/$(pgrep -xo containerd)/oom_score_adj /proc/$(pgrep -nf 'ctl supervis[e]')/oom_score_adj"
    assert workstation.ssh("w1", scores).split() == ["-999", "-998"]
    assert workstation.ssh("w1", "sysctl -n fs.inotify.max_user_instances kernel.pid_max").split() == ["8192", "262144"]


def test_it_gets_a_vlan_a_bond_a_module_and_a_volume(workstation):
    workstation.run("monok8s", "lab", "add-disk", "w1", "MEDIA-1")
    power_cycle(workstation, "w1")
    eventually(lambda: workstation.device_status("w1").get("bootstrapped"), "it is back", 900, interval=5)
    # QEMU's machine has one port.
    workstation.ssh("w1", "ip link add eth3 type veth peer eth4")
    links = {
        "iot": {"vlan": {"link": "eth0", "id": 20}, "address": "10.215.20.7/24", "mtu": 1400},
        "bond0": {"bond": {"links": ["eth3", "eth4"], "mode": "802.3ad"}},
    }
    given = {"links": links, "volumes": {"media": {"disk": "MEDIA-1"}}, "host": {"kernelModules": ["bonding"]}}
    workstation.configure(devices={"w1": WORKER | given})
    workstation.up()
    assert "vlan protocol 802.1Q id 20" in workstation.ssh("w1", "ip -details link show iot")
    assert workstation.ssh("w1", "cat /sys/class/net/bond0/bonding/slaves /sys/class/net/iot/mtu") == "eth3 eth4\n1400"
    assert workstation.ssh("w1", "echo kept > /var/mnt/media/file && df /var/mnt/media").split()[-6] == "/dev/vdb"


def test_a_vlan_that_cuts_it_off_is_rolled_back(workstation):
    station = workstation.ssh("w1", "echo $SSH_CLIENT").split()[0]
    links = {"wrong": {"vlan": {"link": "eth0", "id": 30}, "routes": [{"to": f"{station}/32"}]}}
    workstation.configure(devices={"w1": WORKER | {"links": links}})
    assert "w1: the settings were rolled back, since no workstation could reach" in workstation.up(fails=True)
    assert sorted(workstation.ssh("w1", "ls /sys/class/net | grep -E 'wrong|iot'").split()) == ["iot"]
    workstation.configure(devices={"w1": WORKER})
    workstation.up()
    assert workstation.ssh("w1", "ls /sys/class/net /sys/module /var/mnt | grep -E 'iot|bond|media' || true") == ""


def test_after_a_rotation_its_own_rescue_system_reinstalls_it_and_the_volume_stays(workstation):
    workstation.run("monok8s", "keys", "rotate")
    workstation.up()
    workstation.configure(devices={"w1": WORKER | {"generation": 2, "volumes": {"media": {"disk": "MEDIA-1"}}}})
    assert "rescue" in workstation.up()
    assert workstation.ssh("w1", "cat /var/mnt/media/file") == "kept"


def test_with_its_clock_behind_it_waits_and_says_so(workstation):
    workstation.ssh("w1", "date -s '-400 days' && rm /run/monok8s/bootstrapped && rc-service bootstrap restart")
    eventually(lambda: "the clock is behind" in workstation.run("monok8s", "status"), "it says so", 600)
    assert not workstation.device_status("w1")["bootstrapped"]
    workstation.ssh("w1", f"date -s @{int(time.time())}")
    eventually(lambda: workstation.device_status("w1").get("bootstrapped"), "it goes on", 600)


def test_it_takes_an_upgrade(workstation):
    # The emulator may take most of the machine.
    workstation.set_trial_deadline("cp1", 600)
    workstation.configure(version="1.34.3", upgrade={"flashProfile": "fast"})
    workstation.up()
    eventually_runs(workstation, "v1.34.3", cp1="B", w1="B")
    assert "monok8s: starting slot B on trial" in workstation.run("docker", "logs", workstation.container("w1"))


def test_make_down_leaves_nothing(workstation):
    workstation.make("down")
    assert workstation.leftovers() == []
