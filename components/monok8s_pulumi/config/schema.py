"""The stack's keys. Reading, checking and the tables in docs/configuration.md all follow from these types."""

from collections.abc import Callable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from monok8s.model.versions import Version
from monok8s_pulumi.config import labels, network, values

# Top-level keys that must be secret. They stay out of StackConfig, so that encoding it cannot leak them.
SECRET_KEYS = {"keys": "The stack's own keys. `monok8s keys import` sets it."}


def _rule(check: Callable[[str], object]) -> Meta:
    return Meta(extra={"rule": check})


_HostName = Annotated[str, _rule(network.host_name)]
_LabelKey = Annotated[str, _rule(labels.label_key)]
_LabelValue = Annotated[str, _rule(labels.label_value)]
_Taint = Annotated[str, _rule(labels.taint), Meta(max_length=400)]
_Address = Annotated[str, _rule(network.host_address)]
_PublicKey = Annotated[str, _rule(values.public_key), Meta(max_length=4096)]


class DeviceConfig(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    role: Annotated[Literal["control-plane", "worker"], Meta(description="What the device is in the cluster.")]
    board: Annotated[
        str,
        _rule(values.board),
        Meta(description="The kind of hardware: a folder's name in `image/boards`. `lab` is a container."),
    ]
    address: Annotated[
        str,
        _rule(network.device_address),
        Meta(description="IPv4 address with prefix length (/8 to /30), as in `10.0.0.10/24`. Only `lab` may omit it."),
    ] = ""
    gateway: Annotated[
        _Address,
        Meta(description="The default route, inside the network of `address`. Not on `lab`, which has no way out."),
    ] = ""
    interface: Annotated[
        str, _rule(values.interface), Meta(description="The interface that gets `address`. Empty means the board's.")
    ] = ""
    disk: Annotated[str, _rule(values.disk), Meta(description="The disk to flash. Empty means the board's.")] = ""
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
    wipe: Annotated[
        str,
        _rule(values.fingerprint),
        Meta(
            description="Lets a flash erase a disk that holds data: the fingerprint that the refusal printed, "
            "`disk-` and 12 hex digits."
        ),
    ] = ""
    generation: Annotated[int, Meta(ge=1, le=1_000_000, description="Raise it to flash the device again.")] = 1


class ClusterConfig(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    name: Annotated[_HostName, Meta(description="The cluster's name, in the form of a host name.")] = "monok8s"
    endpoint: Annotated[
        str,
        _rule(network.endpoint),
        Meta(
            description="Where the API server is reached: `host` or `host:port`, port 6443 unless given. "
            "Empty means the control plane's address."
        ),
    ] = ""
    pod_subnet: Annotated[
        str, _rule(network.pod_subnet), Meta(description="Pods' addresses, /8 to /24. Each device takes a /24 of it.")
    ] = "10.244.0.0/16"
    service_subnet: Annotated[
        str, _rule(network.service_subnet), Meta(description="Services' addresses, /12 to /28.")
    ] = "10.96.0.0/12"
    domain: Annotated[str, _rule(network.domain), Meta(description="The DNS domain of Services.")] = "cluster.local"
    cni: Annotated[Literal["bridge"], Meta(description="The pod network.")] = "bridge"
    dns: Annotated[
        tuple[_Address, ...], Meta(max_length=3, description="The nodes' name servers: IPv4 addresses, not loopback.")
    ] = ()
    authorized_keys: Annotated[
        tuple[_PublicKey, ...],
        Meta(max_length=32, description="OpenSSH public keys that may log in to every device, each on one line."),
    ] = ()
    schedule_on_control_planes: Annotated[
        bool, Meta(description="Whether ordinary pods may run on a control plane.")
    ] = True


class ImageConfig(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    flavor: Annotated[Literal["debian"], Meta(description="The distribution that the root is made from.")] = "debian"
    source: Annotated[Literal["packages"], Meta(description="Where the Kubernetes binaries come from.")] = "packages"
    revision: Annotated[str, Meta(description="Free text or a whole number. Changing it makes a new release.")] = ""


class StackConfig(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    version: Annotated[
        Version,
        _rule(values.version),
        Meta(description="The Kubernetes version, as in `1.34.3` or `v1.34.3`: one pinned in `image/versions.json`."),
    ]
    devices: Annotated[
        dict[_HostName, DeviceConfig],
        Meta(min_length=1, max_length=250, description="The devices, by host name, which is also the Node's name."),
    ]
    cluster: Annotated[ClusterConfig, Meta(description="What all devices share.")] = ClusterConfig()
    image: Annotated[ImageConfig, Meta(description="How the operating system is built.")] = ImageConfig()
