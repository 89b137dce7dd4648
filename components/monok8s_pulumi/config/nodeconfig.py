"""The configuration that a stack flashes a device with."""

from collections.abc import Sequence

from monok8s.model import names
from monok8s.model.nodeconfig import Network, NodeConfig
from monok8s.model.nodes import EXTERNAL_LABEL
from monok8s_pulumi.config.rules import console
from monok8s_pulumi.config.schema import ClusterConfig, DeviceConfig


def of(
    name: str,
    device: DeviceConfig,
    cluster: ClusterConfig,
    address: str,
    control_planes: Sequence[str],
    password: str | None,
    *,
    guest: bool,
) -> NodeConfig:
    return NodeConfig(
        cluster_name=cluster.name,
        cluster_domain=cluster.domain,
        cluster_role=device.role,
        # Whether a cluster is formed is for the stack to say, once it has asked every control plane.
        init_control_plane=False,
        cni_plugin=cluster.cni,
        pod_subnet=cluster.pod_subnet,
        service_subnet=cluster.service_subnet,
        pod_subnet6=cluster.pod_subnet6,
        service_subnet6=cluster.service_subnet6,
        api_server_endpoint="" if guest else cluster.shared_endpoint or f"{control_planes[0]}:{names.API_PORT}",
        virtual_ip=cluster.held_address if device.role == "control-plane" else "",
        allow_scheduling_on_control_plane=cluster.schedule_on_control_planes,
        node_labels=device.labels | ({EXTERNAL_LABEL: "true"} if guest else {}),
        node_taints=device.taints,
        console_password_hash=console.clean(password or ""),
        network=Network(
            hostname=name,
            management_iface=device.interface,
            management_cidr=address,
            management_gateway=device.gateway,
            management_cidr6=device.address6,
            management_gateway6=device.gateway6,
            dns_nameservers=cluster.dns,
            ntp_servers=cluster.ntp,
        ),
    )
