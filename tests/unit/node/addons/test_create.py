import os
import subprocess
import sys

import pytest
import yaml

from monok8s.addons.cilium import rules as cilium


def ctl(*arguments):
    command = [sys.executable, "-c", "from monok8s.cli.main import main; main()", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"KUBECONFIG": os.devnull})


def created(*arguments):
    run = ctl("create", *arguments)
    assert run.returncode == 0, run.stderr
    return list(yaml.safe_load_all(run.stdout))


def test_the_node_config_is_the_mono_gateways():
    (config,) = created("cilium-node-config")
    assert (config["apiVersion"], config["metadata"]["namespace"]) == ("cilium.io/v2", "kube-system")
    assert config["spec"] == {
        "nodeSelector": {"matchLabels": {"node.kubernetes.io/instance-type": "mono-gateway"}},
        "defaults": {"devices": "eth1", "direct-routing-device": "eth1"},
    }


def test_the_node_config_follows_a_board_that_extends_another():
    (config,) = created("cilium-node-config", "--board", "qemu-arm64", "-n", "cilium")
    assert (config["metadata"]["namespace"], config["spec"]["defaults"]["devices"]) == ("cilium", "eth0")


@pytest.mark.parametrize(("more", "pin"), [((), cilium.PINS[0]), (("--cilium-version=1.19",), cilium.PINS[1])])
def test_cilium_is_pulled_by_digest_when_asked(more, pin):
    agent = created("cilium", "--pull", *more, "--server", "https://127.0.0.1:6443")[-1]["spec"]["template"]["spec"]
    assert agent["containers"][0]["image"] == f"{pin.name(cilium.AGENT)}@{pin.digests[cilium.AGENT]}"


def test_vpp_gets_its_ports_and_commands():
    (workload,) = created("vpp", "--node", "w1", "--ports", "eth3, eth4", "--vpp-command", "show version")
    arguments = workload["spec"]["template"]["spec"]["initContainers"][0]["args"]
    assert arguments[1:] == ["--port=eth3", "--port=eth4", "--command=show version"]
    assert "runs in the VPP pod" in ctl(*arguments).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("vpp --node w1 --ports eth1", "eth1 is the management port"),
        ("vpp", "--node w1 --ports eth3,eth4"),
        ("cilium", "give --server"),
        ("cilium-node-config --board nowhere", "has no board.json"),
    ],
)
def test_a_mistake_prints_its_fix_and_no_object(arguments, words):
    run = ctl("create", *arguments.split())
    assert (run.returncode, run.stdout) == (1, "")
    assert words in run.stderr
