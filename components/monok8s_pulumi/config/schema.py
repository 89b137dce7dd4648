"""The stack's keys. Reading, checking and the tables in docs/reference/configuration.md all follow from these types."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from monok8s.config.rules.localdns import LocalDNS
from monok8s.config.rules.settings import CredentialProvider
from monok8s.model import names
from monok8s.model.policy import Drain, FlashProfile, HealthCheck, Selector, Timeouts, Window
from monok8s.model.resources import CatalogSource, UpgradeSpec
from monok8s.model.versions import Version
from monok8s_pulumi.config import addonkeys, joining, nodesettings
from monok8s_pulumi.config.addonkeys import VppConfig
from monok8s_pulumi.config.annotations import rule
from monok8s_pulumi.config.fields import fields_of
from monok8s_pulumi.config.nodesettings import read_by_node
from monok8s_pulumi.config.rollout import LabelSelector
from monok8s_pulumi.config.rules import building, console, labels, network, schedule, software, sshkeys, values

# Top-level keys that must be secret. They stay out of StackConfig, so that encoding it cannot leak them.
SECRET_KEYS = {"keys": "The stack's own keys. `monok8s keys import` sets it."} | joining.SECRET_KEYS
SECRET_KEYS |= nodesettings.SECRET_KEYS | console.SECRET_KEYS


def _as_in_spec(key: str) -> Meta:
    return Meta(description=fields_of(UpgradeSpec)[key].shape.description)


_Overlay = Annotated[dict[str, Any], read_by_node("kubelet", "map")]
_HostName = Annotated[str, rule(network.host_name)]
_LabelKey = Annotated[str, rule(labels.label_key)]
_LabelValue = Annotated[str, rule(labels.label_value)]
_Taint = Annotated[str, rule(labels.taint), Meta(max_length=400)]
_Address = Annotated[str, rule(network.host_address)]
_PublicKey = Annotated[str, rule(sshkeys.authorized_key), Meta(max_length=4096)]
_Package = Annotated[str, rule(software.package)]
_ImageName = Annotated[str, rule(software.image)]
_SearchDomains = Annotated[tuple[str, ...], read_by_node("searchDomains", "list, up to 6")]
_Registries = Annotated[dict[str, Any], read_by_node("registries", "map")]
_Proxy = Annotated[dict[str, Any], read_by_node("proxy", "map")]


def _of_program(key: str, program: str) -> Meta:
    text = f"[`extraArgs` and `files`](control-plane-settings.md) for {program}."
    return Meta(description=text, extra=read_by_node(key, "map").extra)


class HostConfig(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """Each field goes to the nodes as it is, for the section that has the key `host.FIELD`."""

    sysctls: Annotated[
        dict[str, str],
        read_by_node("host.sysctls", "map"),
        Meta(description="[The kernel's parameters](host-settings.md#sysctls), as in `{vm.max_map_count: 262144}`."),
    ] = msgspec.field(default_factory=dict)
    kernel_modules: Annotated[
        tuple[str, ...],
        read_by_node("host.kernelModules", "list, up to 64"),
        Meta(description="[Modules to load](host-settings.md#kernel-modules)."),
    ] = ()
    ca_certificates: Annotated[
        tuple[Any, ...],
        read_by_node("host.caCertificates", "list, up to 32"),
        Meta(description="[More CAs to trust](host-settings.md#ca-certificates)."),
    ] = ()
    files: Annotated[
        dict[str, Any],
        read_by_node("host.files", "map"),
        Meta(description="[Files in `/etc`](host-settings.md#files)."),
    ] = msgspec.field(default_factory=dict)
    services: Annotated[
        dict[str, Any],
        read_by_node("host.services", "map"),
        Meta(description="[Programs to keep running](host-settings.md#services)."),
    ] = msgspec.field(default_factory=dict)


class DeviceConfig(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    role: Annotated[Literal["control-plane", "worker"], Meta(description="What the device is in the cluster.")]
    board: Annotated[
        str,
        rule(values.board),
        Meta(
            description="The kind of hardware: `uefi-amd64`, `uefi-arm64`, `rpi4`, `rpi5`, `mono-gateway`, "
            "`mono-gateway-sdk`; in the lab `lab` (a container), `qemu`, `qemu-arm64` or `qemu-uefi`; or the path "
            "of a [board's directory](../how-to/add-a-board.md)."
        ),
    ]
    address: Annotated[
        str,
        rule(network.device_address),
        Meta(description="IPv4 address with prefix length (/8 to /30), as in `10.0.0.10/24`. The lab may omit it."),
    ] = ""
    gateway: Annotated[
        _Address,
        Meta(description="The default route, inside the network of `address`. Not in the lab, which has no way out."),
    ] = ""
    interface: Annotated[
        str,
        rule(values.port),
        Meta(
            description="The port that gets `address`, by name or MAC address. Empty means the board's, or with UEFI "
            "the only one."
        ),
    ] = ""
    address6: Annotated[
        str,
        rule(network.device_address6),
        Meta(description="Its [IPv6 address](network-settings.md#ipv6) with prefix length, as in `fd00::10/64`."),
    ] = ""
    gateway6: Annotated[str, rule(network.gateway6), Meta(description="The default route for IPv6.")] = ""
    links: Annotated[
        dict[str, Any],
        read_by_node("links", "map"),
        Meta(description="[More addresses, routes, VLANs, bonds and bridges](network-settings.md#links), by link."),
    ] = msgspec.field(default_factory=dict)
    volumes: Annotated[
        dict[str, Any],
        read_by_node("volumes", "map"),
        Meta(description="[More disks](host-settings.md#volumes), by the name of their directory in `/var/mnt`."),
    ] = msgspec.field(default_factory=dict)
    disk: Annotated[
        str,
        rule(values.disk),
        Meta(description="With UEFI, the disk to flash, by its serial or else its path. Empty means the only one."),
    ] = ""
    encrypt_data: Annotated[
        bool,
        Meta(description="With UEFI, whether to [encrypt the data partition](../how-to/encrypt-a-disk.md)."),
    ] = False
    serial: Annotated[
        str,
        rule(values.serial),
        Meta(description="The board's serial, as `monok8s discover` shows it. The flash finds its installer by it."),
    ] = ""
    labels: Annotated[
        dict[_LabelKey, _LabelValue],
        Meta(
            max_length=64,
            description="The Node's labels. Not those under `monok8s.io`, nor those under `kubernetes.io` or "
            "`k8s.io` that a kubelet may not give itself.",
        ),
    ] = msgspec.field(default_factory=dict)
    taints: Annotated[
        tuple[_Taint, ...], Meta(max_length=32, description="The Node's taints, each `key[=value]:Effect`.")
    ] = ()
    kubelet: Annotated[
        _Overlay,
        Meta(description="[Fields for its kubelet](node-settings.md#kubelet), over `cluster.kubelet`."),
    ] = msgspec.field(default_factory=dict)
    host: Annotated[HostConfig, Meta(description="Merged over `cluster.host`.")] = HostConfig()
    registries: Annotated[_Registries, Meta(description="Merged over `cluster.registries`.")] = msgspec.field(
        default_factory=dict
    )
    proxy: Annotated[_Proxy, Meta(description="Merged over `cluster.proxy`.")] = msgspec.field(default_factory=dict)
    search_domains: Annotated[_SearchDomains, Meta(description="In place of `cluster.searchDomains`.")] = ()
    wipe: Annotated[
        str,
        rule(values.fingerprint),
        Meta(
            description="Lets a flash erase a disk that holds data: the fingerprint that the refusal printed, "
            "`disk-` and 12 hex digits."
        ),
    ] = ""
    vpp: Annotated[
        VppConfig, Meta(description="The [VPP pod](../how-to/run-vpp.md), which is off unless it has ports.")
    ] = VppConfig()
    generation: Annotated[int, Meta(ge=1, le=1_000_000, description="Raise it to flash the device again.")] = 1


class BackupConfig(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    every: Annotated[str, rule(schedule.interval), Meta(description="As in `6h`, from `1m` to `999h`.")] = "24h"
    keep: Annotated[int, Meta(ge=0, le=100, description="How many scheduled ones stay. With 0 none is taken.")] = 7


class ClusterConfig(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    name: Annotated[_HostName, Meta(description="The cluster's name, in the form of a host name.")] = "monok8s"
    endpoint: Annotated[
        str,
        rule(network.endpoint),
        Meta(
            description="Where the API server is reached: `host` or `host:port`, port 6443 unless given. "
            "Empty means `virtualIP`, or else the one control plane's address."
        ),
    ] = ""
    virtual_ip: Annotated[
        str,
        rule(network.virtual_ip),
        Meta(
            description="A free address in the control planes' network, which "
            "[one of them holds](../how-to/run-three-control-planes.md)"
            "; or `none`, for your own load balancer."
        ),
    ] = msgspec.field(default="", name="virtualIP")
    pod_subnet: Annotated[
        str, rule(network.pod_subnet), Meta(description="Pods' addresses, /8 to /24. Each device takes a /24 of it.")
    ] = "10.244.0.0/16"
    service_subnet: Annotated[
        str, rule(network.service_subnet), Meta(description="Services' addresses, /12 to /28.")
    ] = "10.96.0.0/12"
    pod_subnet6: Annotated[
        str,
        rule(network.pod_subnet6),
        Meta(description="Pods' [IPv6 addresses](network-settings.md#ipv6), /48 to /64. Each device takes a /64."),
    ] = ""
    service_subnet6: Annotated[
        str, rule(network.service_subnet6), Meta(description="Services' IPv6 addresses, /108 to /124.")
    ] = ""
    domain: Annotated[str, rule(network.domain), Meta(description="The DNS domain of Services.")] = "cluster.local"
    cni: Annotated[
        Literal["bridge", "cilium", "none"],
        Meta(
            description="The [pod network](../how-to/choose-a-pod-network.md); `none` leaves it to you. "
            "It cannot change after a flash."
        ),
    ] = "bridge"
    dns: Annotated[
        tuple[_Address, ...], Meta(max_length=3, description="The nodes' name servers: IPv4 addresses, not loopback.")
    ] = ()
    ntp: Annotated[
        tuple[Annotated[str, rule(network.server)], ...],
        Meta(max_length=8, description="Time servers, by name or IPv4 address."),
    ] = ()
    authorized_keys: Annotated[
        tuple[_PublicKey, ...],
        Meta(
            max_length=32,
            description="OpenSSH public keys that may log in to every device, each a line of `authorized_keys`, with "
            "any of sshd's options.",
        ),
    ] = ()
    schedule_on_control_planes: Annotated[
        bool, Meta(description="Whether ordinary pods may run on a control plane.")
    ] = True
    kubelet: Annotated[_Overlay, Meta(description="[Fields for every kubelet](node-settings.md#kubelet).")] = (
        msgspec.field(default_factory=dict)
    )
    credential_providers: Annotated[
        tuple[CredentialProvider, ...],
        read_by_node("credentialProviders", "list, up to 16"),
        Meta(description="[Programs that log in to registries](node-settings.md#credential-providers)."),
    ] = ()
    credential_provider_dir: Annotated[
        str, read_by_node("credentialProviderDir", "text"), Meta(description="Their directory on a node.")
    ] = "/usr/local/bin"
    local_dns: Annotated[
        LocalDNS | None,
        read_by_node("localDNS", "boolean or map"),
        Meta(description="A [DNS cache](node-settings.md#localdns) on every node."),
    ] = msgspec.field(default=None, name="localDNS")
    host: Annotated[HostConfig, Meta(description="The operating system's settings, on every node.")] = HostConfig()
    registries: Annotated[
        _Registries, Meta(description="[Mirrors and CAs](host-settings.md#registries), by registry.")
    ] = msgspec.field(default_factory=dict)
    proxy: Annotated[_Proxy, Meta(description="An [HTTP proxy](host-settings.md#proxy) for image pulls.")] = (
        msgspec.field(default_factory=dict)
    )
    search_domains: Annotated[
        _SearchDomains, Meta(description="The [search domains](host-settings.md#search-domains) of nodes and pods.")
    ] = ()
    cert_sans: Annotated[
        tuple[str, ...],
        read_by_node("certSANs", "list, up to 32"),
        Meta(description="More names and addresses for [the API server's certificate](control-plane-settings.md)."),
    ] = msgspec.field(default=(), name="certSANs")
    api_server: Annotated[dict[str, Any], _of_program("apiServer", "the API server")] = msgspec.field(
        default_factory=dict
    )
    controller_manager: Annotated[dict[str, Any], _of_program("controllerManager", "the controller manager")] = (
        msgspec.field(default_factory=dict)
    )
    scheduler: Annotated[dict[str, Any], _of_program("scheduler", "the scheduler")] = msgspec.field(
        default_factory=dict
    )
    etcd: Annotated[dict[str, Any], _of_program("etcd", "etcd")] = msgspec.field(default_factory=dict)
    kube_proxy: Annotated[
        dict[str, Any],
        read_by_node("kubeProxy", "map"),
        Meta(description="[Whether kube-proxy runs, and its `mode`](control-plane-settings.md#kube-proxy)."),
    ] = msgspec.field(default_factory=dict)
    network_policy: Annotated[
        bool,
        Meta(
            description="Whether [NetworkPolicies](../how-to/restrict-traffic.md) are enforced on the bridge network. "
            "Turn it off for an enforcer of your own."
        ),
    ] = True
    addons: Annotated[
        dict[str, Any],
        Meta(
            description="The [add-ons](addons.md) to run: `storage`, `metrics`, `loadBalancer` and `ingress`.",
            extra={"whole": addonkeys.read_optional, "type_name": "map"},
        ),
    ] = msgspec.field(default_factory=dict)
    images: Annotated[
        tuple[_ImageName, ...],
        Meta(max_length=64, description="[Images to load](../how-to/load-images.md) on every node, with no reboot."),
    ] = ()
    backup_storage: Annotated[
        dict[str, Any],
        read_by_node("backupStorage", "map"),
        Meta(description="The `url` and `region` of [a bucket](../how-to/back-up-and-restore.md#use-s3)."),
    ] = msgspec.field(default_factory=dict)
    backups: Annotated[
        BackupConfig,
        Meta(
            description="The [snapshots of etcd](../explanation/backups.md#snapshots-on-the-control-planes) "
            "on each control plane."
        ),
    ] = BackupConfig()

    @property
    def held_address(self) -> str:
        return "" if self.virtual_ip == "none" else self.virtual_ip

    @property
    def shared_endpoint(self) -> str:
        """Empty if it is the one control plane's address."""
        return self.endpoint or (self.held_address and f"{self.held_address}:{names.API_PORT}")


class ImageConfig(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    flavor: Annotated[
        Literal["debian", "alpine"],
        Meta(description="What the root is made from: Debian with containerd, or Alpine with CRI-O."),
    ] = "debian"
    source: Annotated[
        Literal["auto", "packages", "upstream"],
        Meta(
            description="Where [Kubernetes comes from](#where-kubernetes-comes-from). `auto` is `packages` wherever "
            "that has the version for a board, and `upstream` for an arm64 board before 1.35."
        ),
    ] = "auto"
    mirror: Annotated[
        str,
        rule(network.mirror),
        Meta(
            max_length=1024,
            description="An http or https URL that serves the files and images of `upstream`, and the archives of "
            "`alpine`, in place of their own hosts. It is no part of a release's id.",
        ),
    ] = ""
    revision: Annotated[str, Meta(description="Free text or a whole number. Changing it makes a new release.")] = ""
    packages: Annotated[
        tuple[_Package, ...],
        Meta(max_length=256, description="The flavor's packages to add: `name` or `name=version`."),
    ] = ()
    addons: Annotated[
        tuple[Annotated[str, rule(addonkeys.optional)], ...],
        Meta(
            max_length=16, description="[Add-ons](addons.md) to build in, besides those that `cluster.addons` turns on."
        ),
    ] = ()
    preload: Annotated[
        tuple[_ImageName, ...],
        Meta(max_length=64, description="More container images for every node, each with a tag."),
    ] = ()
    overlay: Annotated[
        str,
        Meta(
            max_length=1024,
            description="A directory that is laid over the root: from the project's directory, absolute, or under `~`.",
        ),
    ] = ""
    repository: Annotated[
        str,
        rule(building.repository),
        Meta(description="A registry and path to push the node-control image under. It is no part of a release's id."),
    ] = ""
    apt_proxy: Annotated[
        str,
        rule(building.apt_proxy),
        Meta(description="An HTTP proxy for the builds' apt: `host:port`. It is no part of a release's id."),
    ] = ""


class UpgradeConfig(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The part of the OSUpgrade's spec that is the operator's to choose, and what the repository is given."""

    flash_profile: Annotated[FlashProfile, _as_in_spec("flashProfile")] = "balanced"
    max_unavailable: Annotated[int, Meta(ge=1, le=250), _as_in_spec("maxUnavailable")] = 1
    node_selector: Annotated[LabelSelector, _as_in_spec("nodeSelector")] = Selector()
    skip_while_down: Annotated[tuple[_HostName, ...], Meta(max_length=250), _as_in_spec("skipWhileDown")] = ()
    paused: Annotated[bool, _as_in_spec("paused")] = False
    window: Annotated[Window, _as_in_spec("window")] = Window()
    health_checks: Annotated[tuple[HealthCheck, ...], Meta(max_length=32), _as_in_spec("healthChecks")] = ()
    drain: Annotated[Drain, _as_in_spec("drain")] = Drain()
    timeouts: Annotated[Timeouts, _as_in_spec("timeouts")] = Timeouts()
    deltas: Annotated[
        bool,
        Meta(
            description="Also make [byte-level patches](../explanation/deltas.md#patches), for slow links. "
            "Each takes minutes."
        ),
    ] = False

    def spec(self, desired_version: str, catalog: CatalogSource) -> UpgradeSpec:
        # A node takes a patch wherever it finds one.
        chosen = {name: value for name, value in msgspec.structs.asdict(self).items() if name != "deltas"}
        return UpgradeSpec(desired_version=desired_version, catalog=catalog, **chosen)


class StackConfig(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    version: Annotated[
        Version,
        rule(values.version),
        Meta(
            description="The Kubernetes version, as in `1.37.3` or `v1.37.3`: "
            "any release of 1.35 to 1.37, or [some of 1.32 to 1.34](#where-kubernetes-comes-from)."
        ),
    ]
    devices: Annotated[
        dict[_HostName, DeviceConfig],
        Meta(min_length=1, max_length=250, description="The devices, by host name, which is also the Node's name."),
    ]
    cluster: Annotated[ClusterConfig, Meta(description="What all devices share.")] = ClusterConfig()
    join: Annotated[
        joining.JoinConfig,
        Meta(description="For workers of [someone else's cluster](../how-to/join-another-cluster.md)."),
    ] = joining.JoinConfig()
    image: Annotated[ImageConfig, Meta(description="How the operating system is built.")] = ImageConfig()
    upgrade: Annotated[UpgradeConfig, Meta(description="How a new release reaches the nodes.")] = UpgradeConfig()
    bundle: Annotated[
        str,
        Meta(
            max_length=1024,
            description="A file from [`monok8s bundle export`](../how-to/work-offline.md), "
            "which takes the place of every build: "
            "from the project's directory, absolute, or under `~`. It is no part of a release's id.",
        ),
    ] = ""
