import http.server
import json
import os
import shutil
import subprocess
import sys
import threading

import pytest

from monok8s.addons.cilium import rules as cilium
from monok8s.addons.cilium.addon import Cilium
from monok8s.base.errors import Failure
from monok8s.cluster.rules import cni
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.nodes import Node
from monok8s_pulumi.workstation import boards
from support.releases import with_images

CILIUM = NodeConfig(cni_plugin="cilium")
NO_PLUGIN = "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady"


def test_the_local_tags_are_those_that_the_pods_name_and_stand_for_the_slots_own_pin():
    earlier, own = f"{cilium.AGENT.repository}:v1.0.0", cilium.PINS[0]
    tagged = {image.name: image.content_name for image in cilium.local_images(with_images(earlier, *own.names))}
    assert tagged == {program.local: f"content-of-{own.name(program)}" for program in own.digests}
    pods = [make(("h", "1"), "test")[-1]["spec"]["template"]["spec"] for make in (cilium.agent, cilium.operator)]
    containers = [one for pod in pods for one in (*pod.get("initContainers", ()), *pod["containers"])]
    assert {(one["image"], one["imagePullPolicy"]) for one in containers} == {(name, "Never") for name in tagged}


def test_a_node_takes_a_release_with_a_later_pin_and_none_without_cilium():
    Cilium().images(CILIUM, with_images(*(f"{each.repository}:v9.0.0" for each in (cilium.AGENT, cilium.OPERATOR))))
    Cilium().images(NodeConfig(cni_plugin="none"), with_images())
    with pytest.raises(Failure, match=r"has no Cilium.*CNI=cilium"):
        Cilium().images(CILIUM, with_images(cilium.PINS[0].name(cilium.AGENT)))


@pytest.mark.parametrize(("status", "healthy"), [(200, True), (500, False)])
def test_the_gate_asks_the_agent_itself(monkeypatch, status, healthy):
    class Health(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status if self.path == "/healthz" else 404)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Health) as server:
        monkeypatch.setattr(cilium, "HEALTH_PORT", server.server_port)
        assert Cilium().unready(NodeConfig()) is None
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert (Cilium().unready(CILIUM) is None) == healthy


@pytest.mark.parametrize(
    ("plugin", "message", "for_network", "for_user"),
    [
        ("none", NO_PLUGIN, True, True),
        ("cilium", NO_PLUGIN, True, False),
        ("bridge", NO_PLUGIN, False, False),
        ("default", NO_PLUGIN, False, False),
        ("none", "Kubelet stopped posting node status.", False, False),
        ("none", f"[container runtime is down, {NO_PLUGIN}]", False, False),
    ],
)
def test_only_a_missing_network_excuses_a_node(plugin, message, for_network, for_user):
    node = Node(name="w1", labels=cni.labels(NodeConfig(cni_plugin=plugin)), ready=False, ready_message=message)
    assert (cni.awaits_network(node), bool(cni.notice([node]))) == (for_network, for_user)


@pytest.mark.parametrize("board", ["mono-gateway", "qemu", "qemu-arm64"])
def test_every_kernel_asks_for_what_cilium_needs(board):
    """BPF follows from BPF_SYSCALL, and FIB_RULES from IP_MULTIPLE_TABLES."""
    needed = (
        "BPF_SYSCALL BPF_JIT CGROUPS CGROUP_BPF CRYPTO_SHA1 CRYPTO_USER_API_HASH GENEVE IP_MULTIPLE_TABLES IP_SET "
        "IP_SET_HASH_IP NETFILTER_XT_MATCH_COMMENT NETFILTER_XT_MATCH_MARK NETFILTER_XT_MATCH_SOCKET NETFILTER_XT_SET "
        "NETFILTER_XT_TARGET_CT NETFILTER_XT_TARGET_MARK NETFILTER_XT_TARGET_TPROXY NET_CLS_ACT NET_CLS_BPF "
        "NET_SCH_INGRESS PERF_EVENTS SCHEDSTATS VXLAN BPF_EVENTS DEBUG_INFO_BTF NETFILTER_XT_MATCH_ADDRTYPE"
    )
    lines = b"\n".join(boards.find(board).files.values()).decode().splitlines()
    assert [name for name in needed.split() if not {f"CONFIG_{name}=y", f"CONFIG_{name}=m"} & set(lines)] == []


AS_CILIUM_LEAVES_IT = """
ip link set lo up
ip rule add priority 50 table 7
ip -json rule show
ip rule add priority 100 table local protocol kernel
ip rule delete priority 0
ip rule add priority 9 fwmark 0x200/0xf00 table 2004
ip route add local default dev lo table 2004
mkdir -p sys/fs/bpf/cilium/devices sys/fs/bpf/tc/globals run/cilium/cgroupv2 opt/cni/bin elsewhere
touch sys/fs/bpf/tc/globals/cilium_lxc sys/fs/bpf/tc/globals/theirs opt/cni/bin/cilium-cni elsewhere/kept
mount -t tmpfs tmpfs elsewhere && touch elsewhere/kept && mount --bind elsewhere run/cilium/cgroupv2
"$0" -c 'import pathlib; from monok8s.addons.cilium import node; [node.remove(pathlib.Path.cwd()) for _ in range(2)]'
ip -json rule show
ip -json route show table all | grep -c 2004 || true
find . -type f -o -name '*cilium*' | sort | xargs
"""


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2")
def test_removal_puts_the_routing_rules_back_and_takes_only_what_is_ciliums(tmp_path):
    command = ["unshare", "--net", "--mount", "sh", "-ec", AS_CILIUM_LEAVES_IT, sys.executable]
    before, after, routes, left = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert json.loads(after) == json.loads(before)
    assert (routes, left) == ("0", "./elsewhere/kept ./sys/fs/bpf/tc/globals/theirs")
