"""What a join token reveals about a cluster, and whether an external worker fits into that cluster."""

import re
from ipaddress import IPv4Interface, IPv4Network
from typing import Any, Self

import yaml

from monok8s.base.documents import Record
from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.nodes import Node
from monok8s.model.versions import Version


def _ipv4(subnets: object) -> str:
    """The IPv4 subnet of a list, or empty. A dual-stack cluster lists two."""
    for text in str(subnets).split(","):
        try:
            return str(IPv4Network(text.strip(), strict=False))
        except ValueError:
            continue
    return ""


def refuse_ahead(version: Version, api_server: str) -> None:
    """Raises if the version is a later minor than `api_server`, a gitVersion with any vendor's suffix."""
    if (match := re.match(r"v?(\d+)\.(\d+)", api_server)) and version.series > (int(match[1]), int(match[2])):
        raise Failure(
            f"{version} is ahead of the cluster's API server, which runs {api_server}; "
            f"choose a version of {match[1]}.{match[2]} or earlier, or have that cluster upgraded first"
        )


class ClusterFacts(Record, frozen=True, kw_only=True):
    """What a joining node learns about the cluster. A field that the cluster does not give is empty."""

    version: str = ""
    pod_subnet: str = ""
    service_subnet: str = ""
    domain: str = ""
    # Without monok8s there, nobody would take the bootstrap taint off: a kubelet may not.
    has_monok8s: bool = False
    # The Node that already has this node's name.
    existing_node: Node | None = None

    @classmethod
    def of(
        cls, kubeadm_config: dict[str, Any], *, version: str, has_monok8s: bool, existing_node: dict[str, Any] | None
    ) -> Self:
        try:
            networking = dict(yaml.safe_load(kubeadm_config["data"]["ClusterConfiguration"])["networking"])
        except (LookupError, TypeError, ValueError, yaml.YAMLError):
            networking = {}
        domain = str(networking.get("dnsDomain") or "").lower().removesuffix(".")
        return cls(
            version=version,
            pod_subnet=_ipv4(networking.get("podSubnet")),
            service_subnet=_ipv4(networking.get("serviceSubnet")),
            domain=domain if re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", domain) else "",
            has_monok8s=has_monok8s,
            existing_node=Node.of(existing_node) if existing_node else None,
        )

    def require_compatible(self, config: NodeConfig, version: Version) -> None:
        """Raises if the node's version, pod network, name or address does not fit the cluster."""
        reflash = "raise the device's `generation` to flash it again"
        try:
            refuse_ahead(version, self.version)
        except Failure as failure:
            raise Failure(f"{failure}. After a change of `version`, {reflash}") from None
        if config.uses_bridge and not self.pod_subnet:
            raise Failure(
                f"the cluster has no IPv4 podSubnet, which the bridge needs; set `cluster.cni` to none, and {reflash}"
            )
        # kubeadm refuses only a Node that is Ready, and would take over one that is switched off.
        if self.existing_node and self.existing_node.labels.get(names.STACK_LABEL) != config.node_labels.get(
            names.STACK_LABEL
        ):
            raise Failure(
                f"the cluster has a Node {config.name} that is not this stack's; give the device another name, "
                f"or have `kubectl delete node {config.name}` run if that machine is gone"
            )
        own = IPv4Interface(config.network.management_cidr).network
        for kind, subnet in (("pod", self.pod_subnet), ("service", self.service_subnet)):
            if subnet and own.overlaps(IPv4Network(subnet)):
                raise Failure(f"the cluster's {kind} subnet {subnet} overlaps this node's network {own}; move the node")

    def settings(self, endpoint: str) -> dict[str, str]:
        """The keys of cluster.env that the cluster decides."""
        values = {
            "MKS_API_SERVER_ENDPOINT": endpoint,
            "MKS_POD_SUBNET": self.pod_subnet,
            "MKS_SERVICE_SUBNET": self.service_subnet,
            "MKS_CLUSTER_DOMAIN": self.domain,
        }
        return {key: value for key, value in values.items() if value}
