"""The files that set a node's network up."""

from typing import Any

from monok8s.base.documents import Document
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.nodes import EXTERNAL_LABEL

BRIDGE = "cni0"
# The network's name in its CNI configuration.
NAME = "monok8s"
# Under /run, because no pod outlives a boot.
LEASES = "/run/cni/networks"
# What a trial's gate calls the stand-in for a pod that it checks the network with.
GATE_SANDBOX = "monok8s-gate"


class Routes(Document, frozen=True, kw_only=True):
    """Each other node's pod range, with that node's address."""

    via: dict[str, str] = {}


def resolv_conf(config: NodeConfig) -> str:
    network = config.network
    # CoreDNS does not start without an upstream. With no gateway it gets the node itself, which refuses at once.
    servers = network.dns_nameservers or (network.management_gateway or config.address,)
    search = [f"search {' '.join(network.dns_search_domains)}\n"] if network.dns_search_domains else []
    return "".join([*(f"nameserver {server}\n" for server in servers), *search])


def hosts(config: NodeConfig) -> str:
    own = " ".join(dict.fromkeys((config.network.hostname, config.name)))
    return f"127.0.0.1 localhost\n::1 localhost\n{config.address} {own}\n"


def bridge_cni(pod_range: str, mtu: int, pod_range6: str = "") -> dict[str, Any]:
    ranges = [[{"subnet": subnet}] for subnet in (pod_range, pod_range6) if subnet]
    bridge = {
        "type": "bridge",
        "bridge": BRIDGE,
        "mtu": mtu,
        "isDefaultGateway": True,
        "hairpinMode": True,
        # The plugin would also rewrite what goes to other nodes' pods, so the node has a rule of its own.
        "ipMasq": False,
        "ipam": {"type": "host-local", "ranges": ranges, "dataDir": LEASES},
    }
    ports = {"type": "portmap", "capabilities": {"portMappings": True}}
    return {"cniVersion": "1.0.0", "name": NAME, "plugins": [bridge, ports]}


def awaits_cluster_settings(config: NodeConfig) -> bool:
    """Whether this is an external worker that has not yet learnt its cluster's endpoint and subnets."""
    return EXTERNAL_LABEL in config.node_labels and not config.api_server_endpoint
