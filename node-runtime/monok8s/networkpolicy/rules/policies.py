"""NetworkPolicies and pods, reduced to what decides who may connect to whom."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Literal, NamedTuple, Self

import msgspec

from monok8s.base.documents import Record
from monok8s.model.nodes import Object, has_ended
from monok8s.model.policy import Selector

Network = IPv4Network | IPv6Network
Direction = Literal["Ingress", "Egress"]
Protocol = Literal["TCP", "UDP", "SCTP"]


class PodId(NamedTuple):
    namespace: str
    name: str
    uid: str


class Pod(NamedTuple):
    id: PodId
    node: str
    labels: dict[str, str]
    addresses: tuple[str, ...]
    # By name and protocol.
    ports: dict[tuple[str, str], int]

    @classmethod
    def of(cls, pod: Object) -> Self | None:
        """None for a pod that no policy selects, or whose address may be another's by now."""
        metadata, spec = pod["metadata"], pod["spec"]
        if spec.get("hostNetwork") or has_ended(pod):
            return None
        # The runtime knows a static pod by this, and not by the uid of its copy in the API.
        uid = metadata.get("annotations", {}).get("kubernetes.io/config.mirror", metadata["uid"])
        sidecars = (each for each in spec.get("initContainers", ()) if each.get("restartPolicy") == "Always")
        ports = (port for container in (*sidecars, *spec["containers"]) for port in container.get("ports", ()))
        return cls(
            PodId(metadata["namespace"], metadata["name"], uid),
            spec.get("nodeName", ""),
            metadata.get("labels", {}),
            tuple(entry["ip"] for entry in pod.get("status", {}).get("podIPs", ())),
            {(port["name"], port["protocol"]): port["containerPort"] for port in ports if "name" in port},
        )

    @property
    def networks(self) -> list[Network]:
        return [ip_network(address) for address in self.addresses]


class Block(Record, frozen=True, kw_only=True):
    cidr: str
    without: tuple[str, ...] = msgspec.field(default=(), name="except")

    @property
    def networks(self) -> list[Network]:
        """Empty for a spelling that old API servers took and that has no clear meaning, such as 010.0.0.0/8."""
        with suppress(ValueError, TypeError):
            left = [ip_network(self.cidr, strict=False)]
            for hole in (ip_network(text, strict=False) for text in self.without):
                left = [part for whole in left for part in _less(whole, hole)]
            return left
        return []


def _less(whole: Network, hole: Network) -> Iterator[Network]:
    if not whole.overlaps(hole):
        yield whole
    elif whole.prefixlen < hole.prefixlen:
        for half in whole.subnets():
            yield from _less(half, hole)


class Peer(Record, frozen=True, kw_only=True):
    pod_selector: Selector | None = None
    namespace_selector: Selector | None = None
    ip_block: Block | None = None


class Port(Record, frozen=True, kw_only=True):
    protocol: Protocol = "TCP"
    port: int | str | None = None
    end_port: int | None = None

    def numbers(self, server: Pod | None = None) -> range:
        """A name stands for the port that the server gives that name, if any."""
        if isinstance(self.port, str):
            number = server.ports.get((self.port, self.protocol)) if server else None
            return range(number, number + 1) if number else range(0)
        return range(self.port, (self.end_port or self.port) + 1) if self.port else range(1 << 16)


class Rule(Record, frozen=True, kw_only=True):
    sources: tuple[Peer, ...] = msgspec.field(default=(), name="from")
    to: tuple[Peer, ...] = ()
    ports: tuple[Port, ...] = ()

    @property
    def peers(self) -> tuple[Peer, ...]:
        return self.sources or self.to

    @property
    def blocks(self) -> list[Network]:
        return [network for peer in self.peers if peer.ip_block for network in peer.ip_block.networks]


class Policy(Record, frozen=True, kw_only=True):
    namespace: str
    pod_selector: Selector = Selector()
    policy_types: tuple[Direction, ...] = ()
    ingress: tuple[Rule, ...] = ()
    egress: tuple[Rule, ...] = ()

    @classmethod
    def of(cls, found: Object) -> Self:
        return msgspec.convert(found["spec"] | {"namespace": found["metadata"]["namespace"]}, cls)

    def isolates(self, pod: Pod, direction: Direction) -> bool:
        applies = direction in self.policy_types and pod.id.namespace == self.namespace
        return applies and self.pod_selector.matches(pod.labels)

    def rules(self, direction: Direction) -> tuple[Rule, ...]:
        return self.ingress if direction == "Ingress" else self.egress


class Cluster(NamedTuple):
    policies: Sequence[Policy] = ()
    pods: Sequence[Pod] = ()
    # The labels of each.
    namespaces: Mapping[str, dict[str, str]] = {}
    node_addresses: Sequence[str] = ()

    def _selects(self, peer: Peer, policy: Policy, pod: Pod) -> bool:
        if peer.namespace_selector is not None:
            labels = self.namespaces.get(pod.id.namespace)
            in_reach = labels is not None and peer.namespace_selector.matches(labels)
        else:
            in_reach = peer.pod_selector is not None and pod.id.namespace == policy.namespace
        return in_reach and (peer.pod_selector is None or peer.pod_selector.matches(pod.labels))

    def peers(self, policy: Policy, rule: Rule, among: Sequence[Pod]) -> list[Pod]:
        """The pods that the rule names, by labels or by address, or all if it names no peer."""
        blocks = rule.blocks
        return [
            pod
            for pod in among
            if not rule.peers
            or any(self._selects(peer, policy, pod) for peer in rule.peers)
            or any(block.overlaps(own) for block in blocks for own in pod.networks)
        ]

    def isolates(self, pod: Pod, direction: Direction) -> bool:
        return any(policy.isolates(pod, direction) for policy in self.policies)

    def allows(self, direction: Direction, client: Pod, server: Pod, protocol: Protocol, number: int) -> bool:
        """Whether one end's policies let the connection through: the client's for Egress, the server's for Ingress."""
        subject, other = (server, client) if direction == "Ingress" else (client, server)
        return not self.isolates(subject, direction) or any(
            self.peers(policy, rule, [other])
            and (not rule.ports or any(p.protocol == protocol and number in p.numbers(server) for p in rule.ports))
            for policy in self.policies
            if policy.isolates(subject, direction)
            for rule in policy.rules(direction)
        )
