import json

import pytest
from msgspec.structs import replace

from monok8s.model.nodeconfig import Network, NodeConfig
from monok8s_pulumi.config import ConfigError, parse_config
from monok8s_pulumi.config.checks import fixed

BOARDS = {
    f"cp{n}": {"role": "control-plane", "board": "mono-gateway", "address": f"10.0.0.{n}/24"} for n in (11, 12, 13)
}
LAB = {f"cp{n}": {"role": "control-plane", "board": "lab"} for n in (1, 2, 3)}


def cluster(devices, **keys):
    return parse_config({"version": "1.34.3", "devices": json.dumps(devices), "cluster": json.dumps(keys)}).cluster


@pytest.mark.parametrize(
    ("devices", "keys", "endpoint", "held"),
    [
        (BOARDS, {"virtualIP": "10.0.0.9"}, "10.0.0.9:6443", "10.0.0.9"),
        (BOARDS, {"virtualIP": "10.0.0.9", "endpoint": "k8s.test"}, "k8s.test:6443", "10.0.0.9"),
        (BOARDS, {"virtualIP": "None", "endpoint": "10.0.0.9:443"}, "10.0.0.9:443", ""),
        (BOARDS, {"endpoint": "10.1.0.9"}, "10.1.0.9:6443", ""),
        (LAB, {"virtualIP": "10.213.9.100"}, "10.213.9.100:6443", "10.213.9.100"),
        ({"cp11": BOARDS["cp11"]}, {"endpoint": "10.0.0.9"}, "10.0.0.9:6443", ""),
    ],
)
def test_an_endpoint_that_the_control_planes_can_share(devices, keys, endpoint, held):
    found = cluster(devices, **keys)
    assert (found.shared_endpoint, found.held_address) == (endpoint, held)


@pytest.mark.parametrize(
    ("devices", "keys", "mistake"),
    [
        (BOARDS, {}, "cluster.endpoint: is missing, and 3 need"),
        (BOARDS, {"endpoint": "10.0.0.11"}, "cluster.endpoint: is one control plane"),
        (BOARDS, {"endpoint": "10.0.0.9"}, "cluster.virtualIP: is missing, and it is unclear who holds 10.0.0.9"),
        (LAB, {"endpoint": "10.213.9.100"}, "cluster.virtualIP: is missing"),
        (BOARDS, {"virtualIP": "10.0.1.9"}, "cluster.virtualIP: 10.0.1.9 is no free address of 10.0.0.0/24"),
        (BOARDS, {"virtualIP": "10.0.0.255"}, "cluster.virtualIP: 10.0.0.255 is no free address"),
        (BOARDS, {"virtualIP": "10.0.0.12"}, "cluster.virtualIP: 10.0.0.12 is also devices.cp12.address"),
        (BOARDS, {"virtualIP": "10.0.0.9", "endpoint": "10.0.0.8"}, "cluster.endpoint: is not the virtual IP's"),
        (BOARDS, {"virtualIP": "10.0.0.9", "endpoint": "k8s.test:443"}, "cluster.endpoint: is not the virtual IP's"),
        (BOARDS, {"virtualIP": "10.0.0.9/24"}, 'cluster.virtualIP: "10.0.0.9/24" is not an IPv4 address'),
        (LAB, {"virtualIP": "10.213.9.1"}, "cluster.virtualIP: 10.213.9.1 is no free address"),
        (LAB, {"virtualIP": "10.244.9.9"}, "cluster.podSubnet: 10.244.0.0/16 overlaps"),
        (LAB, {"virtualIP": "10.213.9.9", "backups": {"every": "5s"}}, 'cluster.backups.every: "5s" is too short'),
    ],
)
def test_one_that_they_cannot(devices, keys, mistake):
    with pytest.raises(ConfigError) as refusal:
        cluster(devices, **keys)
    (only,) = refusal.value.mistakes
    assert str(only).startswith(mistake)


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"node_labels": {"a": "b"}, "node_taints": ("a:NoSchedule",), "network": Network(ntp_servers=("a",))}, {}),
        ({"cluster_role": "worker"}, {"devices.monok8s.role": "raise devices.monok8s.generation"}),
        ({"network": Network(management_cidr="10.0.0.2/24")}, {"devices.monok8s.address": "into the installer"}),
        ({"pod_subnet": "10.1.0.0/16"}, {"cluster.podSubnet": "needs a new cluster"}),
        ({"api_server_endpoint": "a:1"}, {"cluster.endpoint": "set it back"}),
    ],
)
def test_a_change_that_cannot_be_made_in_place_is_told_its_way(change, told):
    found = list(fixed.changed(NodeConfig(), replace(NodeConfig(), **change), ("b", "b"), in_lab=False))
    assert [mistake.path for mistake in found] == list(told)
    assert all(told[mistake.path] in mistake.fix for mistake in found)


@pytest.mark.parametrize(("role", "refused"), [("worker", []), ("control-plane", ["devices.monok8s.address"])])
def test_a_stack_changes_the_endpoint_and_the_network_but_not_a_control_planes_address(role, refused):
    was = NodeConfig(cluster_role=role, api_server_endpoint="a:1")
    network = Network(management_cidr="10.0.0.2/24", management_gateway="10.0.0.1", management_iface="eth1")
    now = replace(was, api_server_endpoint="b:1", virtual_ip="10.0.0.9", network=network)
    assert [mistake.path for mistake in fixed.changed(fixed.moved(was, now), now, ("b", "b"), in_lab=False)] == refused
