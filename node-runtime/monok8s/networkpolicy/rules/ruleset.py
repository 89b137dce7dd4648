"""Writes one node's table for nftables. Only addresses and numbers go into it, and no text from the API."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from ipaddress import collapse_addresses, ip_network
from itertools import product

from monok8s.model import names
from monok8s.networkpolicy.rules.policies import Cluster, Direction, Network, Pod, PodId, Policy, Protocol, Rule
from monok8s.system.rules.network import BRIDGE

TABLE = "inet monok8s-policy"
# It is made first, since deleting a table that is not there fails. nft runs a whole text as one transaction.
OPEN = f"add table {TABLE}\ndelete table {TABLE}\n"
_FAMILIES = {4: "ip", 6: "ip6"}
_DNS: tuple[Protocol, ...] = ("UDP", "TCP")
_DNS_PORT = 53
_ALWAYS = ("ct state established,related accept", "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept")
# None stands for any address.
_End = Sequence[Network] | None


def _lines(sources: _End, targets: _End, ports: str = "", verdict: str = "accept") -> Iterator[str]:
    """A rule for each family in which both ends have an address."""
    for version, family in _FAMILIES.items():
        ends = {
            side: ", ".join(map(str, collapse_addresses(one for one in end if one.version == version)))  # type: ignore[type-var]
            for side, end in (("saddr", sources), ("daddr", targets))
            if end is not None
        }
        if all(ends.values()):
            matches = [f"{family} {side} {{ {listed} }}" for side, listed in ends.items()]
            yield " ".join(filter(None, (*matches, ports, verdict)))


def _ports(protocol: Protocol, numbers: range) -> str:
    span = f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else numbers[0]
    return f"meta l4proto {protocol.lower()} th dport {span}"


def _networks(pods: Iterable[Pod]) -> list[Network]:
    return [network for pod in pods for network in pod.networks]


def _of_rule(cluster: Cluster, policy: Policy, rule: Rule, direction: Direction, subjects: list[Pod]) -> Iterator[str]:
    peers = cluster.peers(policy, rule, cluster.pods)
    # A block admits a pod only by the address that is in it.
    by_label = cluster.peers(policy, rule, [pod._replace(addresses=()) for pod in peers])
    labelled = {pod.id for pod in by_label}
    far = [*rule.blocks, *_networks(pod for pod in peers if pod.id in labelled)] if rule.peers else None
    near = _networks(subjects)
    sources, targets, servers = (far, near, subjects) if direction == "Ingress" else (near, far, peers)
    if not rule.ports:
        yield from _lines(sources, targets)
    for port in rule.ports:
        if not isinstance(port.port, str):
            yield from _lines(sources, targets, _ports(port.protocol, port.numbers()))
            continue
        by_number = defaultdict[range, list[Network]](list)
        for server in servers:
            by_number[port.numbers(server)] += server.networks
        for numbers, addresses in by_number.items():
            if numbers:
                yield from _lines(sources, addresses, _ports(port.protocol, numbers))


def _of_policies(cluster: Cluster, own: Sequence[Pod], direction: Direction) -> Iterator[str]:
    for policy in cluster.policies:
        if subjects := [pod for pod in own if policy.isolates(pod, direction)]:
            for rule in policy.rules(direction):
                yield from _of_rule(cluster, policy, rule, direction, subjects)


def _is_dns(pod: Pod) -> bool:
    return (pod.id.namespace, pod.labels.get("k8s-app")) == ("kube-system", "kube-dns")


def _to_local_dns(cluster: Cluster, own: Sequence[Pod]) -> Iterator[str]:
    """LocalDNS stands in for CoreDNS, so it answers the pods that may ask CoreDNS."""
    servers, cache = list(filter(_is_dns, cluster.pods)), list(map(ip_network, names.LOCAL_DNS))
    for protocol in _DNS:
        allowed, refused = [], []
        for pod in own:
            admitting = [one for one in servers if cluster.allows("Ingress", pod, one, protocol, _DNS_PORT)]
            if any(cluster.allows("Egress", pod, one, protocol, _DNS_PORT) for one in admitting):
                allowed.append(pod)
            elif servers and not admitting:
                refused.append(pod)
        ports = _ports(protocol, range(_DNS_PORT, _DNS_PORT + 1))
        yield from _lines(_networks(allowed), cache, ports)
        yield from _lines(_networks(refused), cache, ports, "drop")


def _from_local_dns(cluster: Cluster, own: Sequence[Pod]) -> Iterator[str]:
    """Another node's LocalDNS asks from that node's address, which has judged the pod that it asks for."""
    nodes, servers = list(map(ip_network, cluster.node_addresses)), _networks(filter(_is_dns, own))
    for protocol in _DNS:
        yield from _lines(nodes, servers, _ports(protocol, range(_DNS_PORT, _DNS_PORT + 1)))


def _to_itself(own: Sequence[Pod]) -> Iterator[str]:
    """Through a Service, a pod's connection to itself crosses the bridge."""
    for version, family in _FAMILIES.items():
        if addresses := [one.network_address for one in _networks(own) if one.version == version]:
            yield f"{family} saddr . {family} daddr {{ {', '.join(f'{one} . {one}' for one in addresses)} }} accept"


def _table(egress: Iterable[str] = (), ingress: Iterable[str] = (), seconds: int = 0) -> str:
    """Each direction has a hook of its own, since `accept` ends only the hook that it is in."""
    lasting = f" timeout {seconds}s" if seconds else ""
    chains = {
        "may-send": (*_ALWAYS, *egress, "drop"),
        "may-receive": (*_ALWAYS, *ingress, "drop"),
        "from-pods": ("type filter hook forward priority filter - 1", "iifname @pods goto may-send"),
        "to-pods": ("type filter hook forward priority filter", "oifname @pods goto may-receive"),
        "to-node": ("type filter hook input priority filter", "iifname @pods goto may-send"),
    }
    body = [f'set pods {{ type ifname; flags timeout; elements = {{ "{BRIDGE}"{lasting} }}; }}']
    body += ["\n".join([f"chain {name} {{", *lines, "}"]) for name, lines in chains.items()]
    return OPEN + "\n".join([f"table {TABLE} {{", *body, "}\n"])


def closed(seconds: int = 0) -> str:
    """Lets no pod open or take a connection, for that long or else for good."""
    return _table(seconds=seconds)


def render(cluster: Cluster, node: str, attached: Mapping[str, PodId | None]) -> str:
    """`attached` has each address that the node has leased, with its pod, or None for one that is exempt.

    Any other address stays closed, so a new pod is never open before its policies are in force.
    """
    if not cluster.policies:
        return OPEN
    leases = defaultdict(list)
    for address, holder in sorted(attached.items()):
        leases[holder].append(address)
    # A pod's status gets its address late, and keeps that of the last boot for a while.
    pods = [pod._replace(addresses=tuple(leases[pod.id])) if pod.node == node else pod for pod in cluster.pods]
    cluster, own = cluster._replace(pods=pods), [pod for pod in pods if pod.node == node and pod.addresses]
    free: dict[Direction, list[Network]] = {"Egress": [], "Ingress": []}
    for direction, pod in product(free, own):
        if not cluster.isolates(pod, direction):
            free[direction] += pod.networks
    exempt = list(map(ip_network, leases[None]))
    return _table(
        egress=(
            *_to_itself(own),
            *_to_local_dns(cluster, own),
            *_lines([*free["Egress"], *exempt], None),
            *_of_policies(cluster, own, "Egress"),
        ),
        ingress=(
            *_to_itself(own),
            *_from_local_dns(cluster, own),
            *_lines(None, free["Ingress"]),
            *_of_policies(cluster, own, "Ingress"),
        ),
    )
