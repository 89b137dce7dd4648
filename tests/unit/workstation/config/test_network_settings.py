"""The keys for links, volumes, IPv6, kube-proxy and S3: their mistakes, and what each node is given."""

import pytest

from monok8s_pulumi.resources.nodesettings import settings_of
from unit.workstation.config.test_host_settings import mistake, parse

SIX = {"podSubnet6": "fd00:1::/56", "serviceSubnet6": "fd00:2::/112"}
BUCKET, LOGIN = {"url": "https://s3.test/b"}, {"accessKeyId": "id", "secretAccessKey": "hunter2"}


def vlan(on, number=1):
    return {"vlan": {"link": on, "id": number}}


@pytest.mark.parametrize(
    ("links", "said"),
    [
        ({"a b": {}}, '["a b"]: is not a link\'s name of up to 15 characters; write it as in eth1'),
        ({"cni0": {}}, ".cni0: is a name that the kernel or the pod network uses; choose another"),
        ({"a": {"address": "10.9.0.1"}}, ".a.address[0]: is not an address with a prefix length; write it as in"),
        ({"a": {"address": "fe80::1%a/64"}}, ".a.address[0]: is not an address"),
        ({"a": {"address": "127.0.0.2/8"}}, ".a.address[0]: is not a host's address"),
        ({"a": {"address": ["dhcp", "10.9.0.1/24"]}}, ".a.address: has both dhcp and an IPv4 address; remove one"),
        ({"a": {"address": "10.244.0.1/24"}}, ".a.address: overlaps the cluster's subnet 10.244.0.0/16"),
        ({"a": {"mtu": 100}}, ".a.mtu: is out of range; use a whole number from 1280 to 65535"),
        ({"a": {"routes": [{"to": "10.9.0.1/24"}]}}, ".a.routes[0].to: is not the start of a subnet"),
        ({"a": {"routes": [{"to": "::/0", "via": "10.9.0.1"}]}}, ".a.routes[0].via: is of another IP version"),
        ({"a": vlan("eth1", 4095)}, ".a.vlan.id: is out of range"),
        ({"a": vlan("eth1"), "b": vlan("eth1")}, ".b.vlan: has the VLAN 1 of eth1, which a already has"),
        ({"a": vlan("a")}, ".a: lies on itself; put it on a port"),
        ({"a": vlan("eth1") | {"bridge": {}}}, ".a: has more than one of vlan, bond and bridge"),
        ({"a": {"bond": {"links": ["b"], "mode": "lacp"}}}, ".a.bond.mode: is not a known value; write"),
        ({"a": {"bond": {"links": ["b"]}}, "b": {"address": "dhcp"}}, ".b: has an address or routes, and is a member"),
        ({"a": {"bridge": {"links": ["eth0"]}}}, ".a: takes over eth0, which must stay a plain port"),
        ({"eth0": {"address": "dhcp"}}, ".eth0: takes over eth0"),
    ],
)
def test_a_wrong_link_is_named_with_its_cause_and_fix(links, said):
    assert mistake({}, {"links": links}).startswith(f"devices.w1.links{said}")


@pytest.mark.parametrize(
    ("cluster", "w1", "said"),
    [
        ({}, {"volumes": {"a": {"disk": "/dev/sda"}}}, "devices.w1.volumes.a.disk: is not a disk's serial; write"),
        ({}, {"volumes": {"../a": {"disk": "S"}}}, 'devices.w1.volumes["../a"]: is not a name of small letters'),
        ({}, {"volumes": {"a": {"disk": "S", "wipe": True}}}, "devices.w1.volumes.a.wipe: is not a disk's fingerprint"),
        ({}, {"volumes": {"a": {"disk": "S"}, "b": {"disk": "S"}}}, "devices.w1.volumes.b.disk: is also that of a"),
        ({"kubeProxy": {"mode": "ipvs"}}, {}, "cluster.kubeProxy.mode: is not a known value; write iptables or"),
        ({"kubeProxy": {"enabled": False}}, {}, "cluster.kubeProxy.enabled: would leave Services dead"),
        ({"backupStorage": BUCKET}, {}, "backupCredentials: is missing, which cluster.backupStorage needs; run"),
        ({"backupStorage": {"url": "https://u:hunter2@s3.test/b"}}, {}, "cluster.backupStorage.url: is not a bucket"),
        ({"podSubnet6": "fd00:1::/56"}, {}, "cluster.serviceSubnet6: is missing, and IPv6 needs both subnets"),
        (SIX | {"podSubnet6": "10.0.0.0/16"}, {}, 'cluster.podSubnet6: "10.0.0.0/16" is not an IPv6 address'),
        (SIX | {"podSubnet6": "fd00:1::/64"}, {}, "cluster.podSubnet6: is too small to give each of 2 devices a /64"),
        (SIX | {"serviceSubnet6": "fd00:2::/64"}, {}, "cluster.serviceSubnet6: the prefix length of fd00:2::/64 is"),
        (SIX | {"serviceSubnet6": "fd00:1::/112"}, {}, "cluster.serviceSubnet6: overlaps cluster.podSubnet6"),
        (SIX | {"cni": "cilium"}, {}, "cluster.podSubnet6: does not work with `cni: cilium`"),
        (SIX, {"address6": "fd00:3::1/64"}, "devices.cp1.address6: is not in fd00:3::/64, the network of devices.w1"),
        ({}, {"address6": "fe80::1/64"}, "devices.w1.address6: fe80::1/64 is neither global nor unique local"),
        ({}, {"gateway6": "fe80::1"}, "devices.w1.gateway6: is of no use without address6"),
    ],
)
def test_another_wrong_value_is_too(cluster, w1, said):
    assert mistake(cluster, w1).startswith(said)


def test_each_node_gets_its_own_and_no_secret_is_shown():
    bridge = {"br0": {"bridge": {}, "address": "FD00:0::7/64"}}
    config = parse(
        {"backupStorage": BUCKET, "kubeProxy": {"mode": "NFTables"}}, {"links": bridge}, backupCredentials=LOGIN
    )
    plane, worker = (settings_of(config.cluster, device).public for device in config.devices.values())
    assert plane == {"kubeProxy": {"mode": "nftables"}, "backupStorage": BUCKET}
    assert worker == {"links": {"br0": {"bridge": {}, "address": ["fd00::7/64"]}}}
