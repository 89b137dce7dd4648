"""The table is judged by an interpreter of its text. tests/e2e/networkpolicy/ has the real kernel."""

import random
import re
from ipaddress import ip_address, ip_network
from itertools import permutations

import pytest

from monok8s.networkpolicy.rules import ruleset
from monok8s.networkpolicy.rules.policies import Block, Cluster, Pod, PodId, Policy

NAMESPACES = {"a": {"team": "red"}, "b": {"team": "blue"}, "kube-system": {}}
CACHE = "169.254.10.11"


def pod(name, node, address, namespace="a", http=80, **labels):
    return Pod(PodId(namespace, name, name), node, labels, (address,), {("http", "TCP"): http})


def policy(namespace="a", **spec):
    kinds = [kind.title() for kind in ("ingress", "egress") if kind in spec]
    return Policy.of({"metadata": {"namespace": namespace}, "spec": {"podSelector": {}, "policyTypes": kinds} | spec})


def matches(line, source, target, protocol, port):
    if line.startswith(("ct state", "icmpv6")):
        return False
    if pairs := re.match(r"ip6? saddr \. ip6? daddr \{ (.*) \}", line):
        return f"{source} . {target}" in pairs[1].split(", ")
    for side, listed in re.findall(r"ip6? (saddr|daddr) \{ (.*?) \}", line):
        address = ip_address(source if side == "saddr" else target)
        if not any(address in ip_network(one) for one in listed.split(", ")):
            return False
    ports = re.search(r"l4proto (\w+) th dport (\d+)(?:-(\d+))?", line)
    return not ports or (ports[1] == protocol.lower() and int(ports[2]) <= port <= int(ports[3] or ports[2]))


def passes(text, chain, *packet):
    lines = re.search(rf"chain {chain} \{{\n(.*?)\n\}}", text, re.DOTALL)[1].splitlines()
    return next(line for line in lines if matches(line, *packet)).endswith("accept")


def table(cluster, node):
    return ruleset.render(cluster, node, {a: one.id for one in cluster.pods if one.node == node for a in one.addresses})


def connects(cluster, client, server, port=80, protocol="TCP"):
    """Each end is a pod, or an address outside the cluster."""
    packet = (*(end.addresses[0] if isinstance(end, Pod) else end for end in (client, server)), protocol, port)
    ends = ((end, chain) for end, chain in ((client, "may-send"), (server, "may-receive")) if isinstance(end, Pod))
    return all(passes(table(cluster, end.node), chain, *packet) for end, chain in ends)


WEB, DB = pod("web", "n1", "10.244.1.2", app="web"), pod("db", "n1", "10.244.1.3", http=81, app="db")
OTHER = pod("other", "n2", "10.244.2.2", "b", app="web")
DNS = pod("dns", "n2", "10.244.2.9", "kube-system", **{"k8s-app": "kube-dns"})
OF_WEB, BLUE = (
    {"podSelector": {"matchLabels": {"app": "web"}}},
    {"namespaceSelector": {"matchLabels": {"team": "blue"}}},
)


def cluster_with(*policies):
    return Cluster(policies, [WEB, DB, OTHER, DNS], NAMESPACES, ["10.0.0.1"])


@pytest.mark.parametrize(
    ("rules", "admitted"),
    [
        ([], set()),
        ([{}], {"web", "other", "10.9.0.1"}),
        ([{"from": [OF_WEB]}], {"web"}),
        ([{"from": [BLUE]}], {"other"}),
        ([{"from": [OF_WEB, BLUE]}], {"web", "other"}),
        ([{"from": [{"podSelector": {"matchLabels": {"app": "db"}}} | BLUE]}], set()),
        ([{"from": [{"namespaceSelector": {}}]}], {"web", "other"}),
        ([{"from": [{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.244.1.0/24"]}}]}], {"other", "10.9.0.1"}),
        ([{"from": [{"ipBlock": {"cidr": "::/0"}}]}], set()),
        ([{"from": [{"ipBlock": {"cidr": "010.0.0.0/8"}}]}], set()),
        ([{"ports": [{"port": 80}]}], set()),
        ([{"ports": [{"port": 81, "protocol": "UDP"}]}], set()),
        ([{"ports": [{"port": 70, "endPort": 81}], "from": [BLUE]}], {"other"}),
        ([{"ports": [{"port": "http"}], "from": [OF_WEB]}], {"web"}),
        ([{"ports": [{"port": "nothing"}]}], set()),
        ([{"ports": [{"protocol": "TCP"}], "from": [OF_WEB]}], {"web"}),
    ],
)
def test_who_reaches_port_81_of_an_isolated_pod(rules, admitted):
    cluster = cluster_with(policy(ingress=rules))
    clients = {"web": WEB, "other": OTHER, "10.9.0.1": "10.9.0.1"}
    assert {name for name, client in clients.items() if connects(cluster, client, DB, 81)} == admitted
    assert connects(cluster, DB, DB, 81) and connects(cluster, DB, OTHER)


def test_the_table_agrees_with_the_policies_on_every_pair():
    chance = random.Random(17)
    peers = [OF_WEB, BLUE, OF_WEB | BLUE, {"namespaceSelector": {}}, {"podSelector": {}}]
    peers += [{"ipBlock": {"cidr": "10.244.0.0/16", "except": ["10.244.1.2/32", "10.244.1.0/25"]}}]
    ports = [{"port": 80}, {"port": "http"}, {"port": 81, "endPort": 90}, {"protocol": "UDP"}]

    def rules(key):
        some = range(chance.randint(0, 2))
        return [
            {key: chance.sample(peers, chance.randint(0, 2)), "ports": chance.sample(ports, chance.randint(0, 2))}
            for _ in some
        ]

    outcomes = set()
    for _ in range(60):
        specs = (chance.choice([{"ingress": rules("from")}, {"egress": rules("to")}]) for _ in range(3))
        cluster = cluster_with(*(policy(chance.choice("ab"), **chance.choice([{}, OF_WEB]), **spec) for spec in specs))
        for client, server in permutations((WEB, DB, OTHER), 2):
            port, protocol = chance.choice([80, 81]), chance.choice(["TCP", "TCP", "UDP"])
            wanted = all(cluster.allows(way, client, server, protocol, port) for way in ("Egress", "Ingress"))
            assert connects(cluster, client, server, port, protocol) == wanted, cluster.policies
            outcomes.add(wanted)
    assert outcomes == {True, False}


def test_an_address_counts_by_its_lease_and_not_by_a_status_of_the_last_boot():
    cluster = cluster_with(policy(egress=[], podSelector={"matchLabels": {"app": "db"}}))
    leases = {
        WEB.addresses[0]: DB.id,
        "10.244.1.7": WEB.id,
        "10.244.1.8": PodId("a", "web", "older"),
        "10.244.1.9": None,
    }
    text = ruleset.render(cluster, "n1", leases)
    sending = [last for last in (2, 3, 7, 8, 9) if passes(text, "may-send", f"10.244.1.{last}", "10.9.0.1", "TCP", 80)]
    assert sending == [7, 9]


def test_local_dns_answers_whoever_may_ask_coredns():
    to_dns = {"to": [{"namespaceSelector": {}}], "ports": [{"port": 53, "protocol": "UDP"}]}
    cluster = cluster_with(policy(egress=[]), policy(egress=[to_dns], **OF_WEB))
    answered = [
        (one.id.name, way) for one in (WEB, DB) for way in ("UDP", "TCP") if connects(cluster, one, CACHE, 53, way)
    ]
    assert answered == [("web", "UDP")]
    cluster = cluster_with(policy("kube-system", ingress=[{"from": [BLUE]}]))
    assert [connects(cluster, one, CACHE, 53, "UDP") for one in (WEB, OTHER)] == [False, True]
    assert [connects(cluster, "10.0.0.1", DNS, port, "UDP") for port in (53, 9153)] == [True, False]


def test_with_no_policy_there_is_no_table_and_a_closed_one_lets_nothing_through():
    assert "chain" not in table(cluster_with(), "n1")
    assert not any(
        passes(ruleset.closed(), chain, "10.244.1.2", "10.244.1.3", "TCP", 80) for chain in ("may-send", "may-receive")
    )


def test_a_block_with_many_holes_is_worked_out():
    block = Block(cidr="0.0.0.0/0", without=tuple(f"10.{number}.0.0/24" for number in range(100)))
    assert sum(network.num_addresses for network in block.networks) == 2**32 - 100 * 256


@pytest.mark.parametrize("change", [{"spec": {"hostNetwork": True}}, {"status": {"phase": "Succeeded"}}])
def test_a_pod_with_no_address_of_its_own_is_no_peer(change):
    found = {"metadata": {"namespace": "a", "name": "p", "uid": "1"}, "spec": {"containers": []}}
    assert Pod.of(found) and not Pod.of(found | change)
