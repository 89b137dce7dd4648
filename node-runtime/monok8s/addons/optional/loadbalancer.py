"""Addresses on the nodes' own network for Services of the type LoadBalancer, from MetalLB on layer 2."""

from collections.abc import Iterator
from ipaddress import ip_address, ip_network, summarize_address_range
from itertools import combinations

from monok8s.addons.optional.addon import Facts, Network, OptionalAddon, probes, reads
from monok8s.base import schema
from monok8s.model.workloads import Object, field, rule, variable

_GROUP, _CONTROLLER, _SPEAKER = "metallb.io", "metallb-controller", "metallb-speaker"
_HEALTH_PORT = 17472
# MetalLB watches all of them, also those of BGP.
_KINDS = {
    "IPAddressPool": "ipaddresspools",
    "L2Advertisement": "l2advertisements",
    "ServiceL2Status": "servicel2statuses",
    "ConfigurationState": "configurationstates",
    "BFDProfile": "bfdprofiles",
    "BGPAdvertisement": "bgpadvertisements",
    "BGPPeer": "bgppeers",
    "Community": "communities",
    "ServiceBGPStatus": "servicebgpstatuses",
}


def _networks(text: str) -> list[Network]:
    first, dash, last = (part.strip() for part in text.partition("-"))
    return list(summarize_address_range(ip_address(first), ip_address(last))) if dash else [ip_network(first)]


def _range(value: object) -> str:
    """Reads one address, a subnet, or two addresses with a hyphen. The normal form is the last."""
    try:
        networks = _networks(schema.text(value, 100).replace("\N{EN DASH}", "-"))
    except (ValueError, TypeError):
        fix = "write it as in 10.0.0.200-10.0.0.220, with the lower address first, or as in 10.0.0.208/28"
        raise schema.Invalid("is not a range of addresses", fix) from None
    return f"{networks[0][0]}-{networks[-1][-1]}"


def _overlap(these: list[Network], those: list[Network]) -> bool:
    return any(one.overlaps(other) for one in these for other in those)


def _definition(kind: str, plural: str) -> Object:
    """It keeps any field. MetalLB checks them, and says what is wrong in its ConfigurationStates."""
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = ("v1beta2", "v1beta1") if kind == "BGPPeer" else ("v1beta1",)
    versions = [
        {"name": name, "served": True, "storage": name == served[0], "schema": anything, "subresources": {"status": {}}}
        for name in served
    ]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{_GROUP}"},
        "spec": {
            "group": _GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        },
    }


def _writes(*plurals: str) -> Object:
    resources = [f"{plural}{part}" for plural in plurals for part in ("", "/status")]
    return reads(_GROUP, *resources) | {"verbs": ["get", "list", "watch", "create", "patch", "update", "delete"]}


class LoadBalancer(OptionalAddon):
    name, title, program, namespace = "loadBalancer", "addresses for LoadBalancers", "metallb", "metallb-system"
    fields, required = {"addresses": schema.list_of(_range, 32)}, ("addresses",)
    loss = "Its addresses stop answering, and MetalLB's own objects are deleted, any that you added too"

    def faults(self, settings: Object, facts: Facts) -> Iterator[schema.Fault]:
        ranges = list(map(_networks, settings["addresses"]))
        for (earlier, one), (index, other) in combinations(enumerate(ranges), 2):
            if _overlap(one, other):
                yield schema.Fault(("addresses", index), f"overlaps addresses[{earlier}]", "make them one range")
        for index, own in enumerate(ranges):
            near = [network for network in facts.networks if network.version == own[0].version]
            if user := next((user for taken, user in facts.taken.items() if _overlap(own, [taken])), None):
                yield schema.Fault(("addresses", index), f"overlaps {user}", "give addresses that nothing else uses")
            elif near and not any(own[0][0] in network and own[-1][-1] in network for network in near):
                cause = "is not in a network of the devices, and only there can they answer for an address"
                yield schema.Fault(("addresses", index), cause, f"give free addresses of {near[0]}")

    def _controller(self) -> list[Object]:
        cluster_rules = [
            reads("", "services", "namespaces", "nodes"),
            rule("", "services/status", "update"),
            rule("", "events", "create", "patch"),
            _writes("configurationstates"),
        ]
        rules = [
            reads("", "pods", "secrets", "configmaps"),
            reads(_GROUP, *_KINDS.values()),
            rule(_GROUP, "ipaddresspools/status", "update"),
            # For the key with which the speakers know each other.
            rule("", "secrets", "create"),
            rule("apps", "deployments", "get"),
        ]
        container = {
            # A webhook that is down would refuse the pool, and its pod may be what an upgrade has just evicted.
            "args": [
                "--port=0",
                "--webhook-mode=disabled",
                "--ml-secret-name=memberlist",
                f"--deployment={_CONTROLLER}",
            ],
            "env": [field("METALLB_POD_NAME", "metadata.name")],
            **probes(_HEALTH_PORT, "/healthz", "/readyz"),
        }
        return [
            *self.access(_CONTROLLER, cluster_rules, rules),
            self.workload("Deployment", _CONTROLLER, container, {}),
        ]

    def _speaker(self) -> list[Object]:
        cluster_rules = [
            reads("", "services", "namespaces", "nodes"),
            reads("discovery.k8s.io", "endpointslices"),
            rule("", "events", "create", "patch"),
            _writes("configurationstates", "servicel2statuses"),
        ]
        rules = [reads("", "pods", "secrets", "configmaps"), reads(_GROUP, *_KINDS.values())]
        container = {
            # kubeadm marks control planes as no place for a load balancer, but a small cluster may have no other node.
            "command": [_SPEAKER, "--port=0", "--ignore-exclude-lb", "--ml-secret-key-path=/etc/memberlist"],
            "env": [
                field("METALLB_NODE_NAME", "spec.nodeName"),
                field("METALLB_POD_NAME", "metadata.name"),
                field("METALLB_ML_BIND_ADDR", "status.podIP"),
                variable("METALLB_ML_LABELS", f"app.kubernetes.io/name={_SPEAKER}"),
            ],
            "securityContext": {"runAsUser": 0, "capabilities": {"drop": ["ALL"], "add": ["NET_RAW"]}},
            "volumeMounts": [{"name": "memberlist", "mountPath": "/etc/memberlist", "readOnly": True}],
            **probes(_HEALTH_PORT, "/healthz", "/readyz", host="127.0.0.1"),
        }
        pod = {
            "hostNetwork": True,
            "terminationGracePeriodSeconds": 2,
            "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
            "volumes": [{"name": "memberlist", "secret": {"secretName": "memberlist"}}],
        }
        return [
            *self.access(_SPEAKER, cluster_rules, [*rules, _writes("servicebgpstatuses")]),
            self.workload("DaemonSet", _SPEAKER, container, pod),
        ]

    def manifests(self, settings: Object, facts: Facts) -> list[Object]:
        head = {"apiVersion": f"{_GROUP}/v1beta1", "metadata": self.about("monok8s")}
        return [
            *(_definition(kind, plural) for kind, plural in _KINDS.items()),
            # Made before the controller, and removed after it: with no pool, it takes every Service's address away.
            head | {"kind": "IPAddressPool", "spec": {"addresses": settings.get("addresses", []), "autoAssign": True}},
            head | {"kind": "L2Advertisement", "spec": {"ipAddressPools": ["monok8s"]}},
            *self._controller(),
            *self._speaker(),
        ]
