"""A node's configuration: the spec of a MonoKSConfig, which cluster.env spells as MKS_ keys."""

from ipaddress import IPv4Interface, IPv6Address, IPv6Interface
from typing import Annotated, Literal, Self

from msgspec import Meta, field
from msgspec.structs import replace

from monok8s.base.documents import Record
from monok8s.model import console, names

Role = Literal["control-plane", "worker"]


def _key(name: str, description: str, pattern: str | None = None) -> Meta:
    return Meta(description=description, pattern=pattern, extra={"env": f"MKS_{name}"})


_NAME = r"^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?)?$"
_OCTET = r"(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IP = rf"({_OCTET}\.){{3}}{_OCTET}"
_CIDR = rf"^{_IP}/(3[0-2]|[12]?[0-9])$"
_OPTIONAL_IP = rf"^({_IP})?$"
_GROUP = "[0-9a-fA-F]{1,4}"
_IP6 = rf"({_GROUP}(:{_GROUP}){{7}}|({_GROUP}(:{_GROUP}){{0,6}})?::({_GROUP}(:{_GROUP}){{0,6}})?)"
_OPTIONAL_CIDR6 = rf"^({_IP6}/(12[0-8]|1[01][0-9]|[1-9]?[0-9]))?$"
# Unique local, and the same in every cluster. A node's IPv4 address fills its last 32 bits.
_DERIVED6 = IPv6Address("fd6d:6b38:7300::")


class Network(Record, frozen=True, kw_only=True):
    hostname: Annotated[str, _key("HOSTNAME", "The host name, in lower case.", _NAME)] = "monok8s"
    management_iface: Annotated[
        str, _key("MGMT_IFACE", "The management interface's name or MAC address; empty for the board's.")
    ] = ""
    management_cidr: Annotated[str, _key("MGMT_ADDRESS", "Its address, such as 10.0.0.10/24.", _CIDR)] = field(
        default="10.0.0.10/24", name="managementCIDR"
    )
    management_gateway: Annotated[str, _key("MGMT_GATEWAY", "The gateway's address, if any.", _OPTIONAL_IP)] = ""
    management_cidr6: Annotated[
        str,
        _key("MGMT_ADDRESS6", "Its IPv6 address, such as fd00::10/64; empty for a private one.", _OPTIONAL_CIDR6),
    ] = field(default="", name="managementCIDR6")
    management_gateway6: Annotated[str, _key("MGMT_GATEWAY6", "The IPv6 gateway, if any.", rf"^({_IP6})?$")] = ""
    dns_nameservers: Annotated[tuple[str, ...], _key("DNS_NAMESERVERS", "Resolvers; empty for the gateway.")] = ()
    dns_search_domains: Annotated[tuple[str, ...], _key("DNS_SEARCH_DOMAINS", "Search domains.")] = ()
    ntp_servers: Annotated[
        tuple[str, ...], _key("NTP_SERVERS", "Time servers; empty for the gateway and Debian's pool, on a real board.")
    ] = ()


class NodeConfig(Record, frozen=True, kw_only=True):
    kubernetes_version: Annotated[
        str,
        _key(
            "KUBERNETES_VERSION",
            "If set, as in v1.34.3, a fresh node forms or joins a cluster only from a release of that version.",
            r"^([vV]?[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4})?$",
        ),
    ] = ""
    node_name: Annotated[str, _key("NODE_NAME", "The Node's name; empty for the host name.", _NAME)] = ""
    cluster_name: Annotated[str, _key("CLUSTER_NAME", "The cluster's name.")] = "monok8s"
    cluster_domain: Annotated[str, _key("CLUSTER_DOMAIN", "The DNS domain of Services.", _NAME)] = "cluster.local"
    cluster_role: Annotated[Role, _key("CLUSTER_ROLE", "`control-plane` or `worker`.")] = "control-plane"
    init_control_plane: Annotated[
        bool, _key("INIT_CONTROL_PLANE", "Whether a fresh control plane forms a cluster unasked: true or false.")
    ] = True
    enable_node_control: Annotated[
        bool, _key("ENABLE_NODE_CONTROL", "Whether the agent runs on this node: true or false.")
    ] = True
    pod_subnet: Annotated[str, _key("POD_SUBNET", "Pods' addresses, such as 10.244.0.0/16.", _CIDR)] = "10.244.0.0/16"
    service_subnet: Annotated[str, _key("SERVICE_SUBNET", "Services' addresses, such as 10.96.0.0/12.", _CIDR)] = (
        "10.96.0.0/12"
    )
    pod_subnet6: Annotated[
        str, _key("POD_SUBNET6", "Pods' IPv6 addresses, such as fd00:10:244::/56; empty for none.", _OPTIONAL_CIDR6)
    ] = ""
    service_subnet6: Annotated[
        str, _key("SERVICE_SUBNET6", "Services' IPv6 addresses, such as fd00:10:96::/112.", _OPTIONAL_CIDR6)
    ] = ""
    api_server_advertise_address: Annotated[
        str, _key("APISERVER_ADVERTISE_ADDRESS", "The node's IP; empty for the management address.", _OPTIONAL_IP)
    ] = ""
    api_server_endpoint: Annotated[
        str,
        _key(
            "API_SERVER_ENDPOINT",
            "The cluster's host:port; empty for the virtual IP, or else this node.",
            r"^([-\w.]+:[0-9]{1,5})?$",
        ),
    ] = ""
    virtual_ip: Annotated[
        str,
        _key("VIRTUAL_IP", "An address on the management network that one healthy control plane holds.", _OPTIONAL_IP),
    ] = field(default="", name="virtualIP")
    container_runtime_endpoint: Annotated[
        str,
        _key(
            "CONTAINER_RUNTIME_ENDPOINT",
            "The CRI socket, as unix:///path. Empty, containerd's and CRI-O's all mean the release's own runtime.",
            r"^(unix:///[-\w./]+)?$",
        ),
    ] = ""
    bootstrap_token: Annotated[
        str,
        _key("BOOTSTRAP_TOKEN", "A join token: 6 characters, a dot, 16 more.", r"^([a-z0-9]{6}\.[a-z0-9]{16})?$"),
    ] = ""
    discovery_token_ca_cert_hash: Annotated[
        str, _key("DISCOVERY_TOKEN_CA_CERT_HASH", "`sha256:` and 64 hex digits.", r"^(sha256:[0-9a-f]{64})?$")
    ] = field(default="", name="discoveryTokenCACertHash")
    control_plane_cert_key: Annotated[
        str,
        _key(
            "CONTROL_PLANE_CERT_KEY",
            "For a control plane that joins: the 64 hex digits of `kubeadm init phase upload-certs --upload-certs`.",
            r"^([0-9a-fA-F]{64})?$",
        ),
    ] = ""
    cni_plugin: Annotated[
        Literal["bridge", "default", "none", "cilium"],
        _key("CNI_PLUGIN", "The pod network: `bridge` (also `default`), `cilium`, or `none` for your own."),
    ] = "bridge"
    allow_scheduling_on_control_plane: Annotated[
        bool, _key("ALLOW_SCHEDULING_ON_CONTROL_PLANE", "Whether a control plane runs ordinary pods: true or false.")
    ] = True
    skip_image_check: Annotated[
        bool, _key("SKIP_IMAGE_CHECK", "Whether to go on when an image of the release is missing: true or false.")
    ] = False
    kube_proxy_node_port_addresses: Annotated[
        tuple[Annotated[str, Meta(pattern=rf"{_CIDR}|^primary$")], ...],
        _key("KUBE_PROXY_NODE_PORT_ADDRESSES", "Where a new cluster serves node ports: subnets, or `primary`."),
    ] = ()
    subject_alt_names: Annotated[
        tuple[str, ...], _key("SUBJECT_ALT_NAMES", "More names for the API server's certificate.")
    ] = ()
    node_labels: Annotated[dict[str, str], _key("NODE_LABELS", "The Node's labels, each as key=value.")] = {}
    node_taints: Annotated[tuple[str, ...], _key("NODE_TAINTS", "The Node's taints, each as key[=value]:Effect.")] = ()
    console_password_hash: Annotated[
        str,
        _key(
            "CONSOLE_PASSWORD_HASH",
            "Root's password at the console, as `openssl passwd -6` prints it; empty for no login.",
            f"^({console.HASH})?$",
        ),
    ] = ""
    network: Annotated[Network, Meta(description="The management network.")] = Network()

    @property
    def name(self) -> str:
        return self.node_name or self.network.hostname

    @property
    def address(self) -> str:
        return self.api_server_advertise_address or str(IPv4Interface(self.network.management_cidr).ip)

    @property
    def cidr6(self) -> str:
        """The management port's IPv6 address. Empty if it has none."""
        if self.network.management_cidr6 or not self.pod_subnet6:
            return self.network.management_cidr6
        return f"{_DERIVED6 + int(IPv4Interface(self.network.management_cidr).ip)}/64"

    @property
    def node_ip(self) -> str:
        """As the kubelet's flag takes it."""
        return f"{self.address},{IPv6Interface(self.cidr6).ip}" if self.pod_subnet6 else self.address

    @property
    def pod_subnets(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.pod_subnet, self.pod_subnet6)))

    @property
    def service_subnets(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.service_subnet, self.service_subnet6)))

    @property
    def subnets(self) -> tuple[str, ...]:
        return (*self.pod_subnets, *self.service_subnets)

    @property
    def endpoint(self) -> str:
        return self.api_server_endpoint or f"{self.virtual_ip or self.address}:{names.API_PORT}"

    @property
    def is_control_plane(self) -> bool:
        return self.cluster_role == "control-plane"

    @property
    def uses_bridge(self) -> bool:
        return self.cni_plugin in ("bridge", "default")

    def without_secrets(self) -> Self:
        return replace(self, bootstrap_token="", control_plane_cert_key="", console_password_hash="")
