"""The part of the node's spec that a flash also sets: labels, DNS, time, keys and the like."""

from msgspec.structs import replace

from monok8s.base.documents import Document, Record
from monok8s.etcd.rules.backups import Schedule
from monok8s.model import names
from monok8s.model.nodeconfig import NodeConfig


class Profile(Document, frozen=True, kw_only=True):
    labels: dict[str, str] = {}
    taints: tuple[str, ...] = ()
    schedulable: bool = True
    dns: tuple[str, ...] = ()
    ntp: tuple[str, ...] = ()
    console_password_hash: str = ""
    # Beside the stack's own.
    authorized_keys: tuple[str, ...] = ()
    backups: Schedule = Schedule()


class Management(Record, frozen=True, kw_only=True):
    # With its prefix length.
    address: str = ""
    gateway: str = ""
    interface: str = ""


def management_of(config: NodeConfig) -> Management:
    own = config.network
    return Management(address=own.management_cidr, gateway=own.management_gateway, interface=own.management_iface)


def with_management(config: NodeConfig, new: Management) -> NodeConfig:
    values = {"management_cidr": new.address, "management_gateway": new.gateway, "management_iface": new.interface}
    return replace(config, network=replace(config.network, **values))


def _is_ours(label: str) -> bool:
    return label.startswith(f"{names.GROUP}/")


def profile_of(config: NodeConfig, authorized_keys: tuple[str, ...], backups: Schedule) -> Profile:
    return Profile(
        labels={key: value for key, value in config.node_labels.items() if not _is_ours(key)},
        taints=config.node_taints,
        schedulable=config.allow_scheduling_on_control_plane or not config.is_control_plane,
        dns=config.network.dns_nameservers,
        ntp=config.network.ntp_servers,
        console_password_hash=config.console_password_hash,
        authorized_keys=authorized_keys,
        backups=backups if config.is_control_plane else Schedule(),
    )


def with_profile(config: NodeConfig, profile: Profile) -> NodeConfig:
    return replace(
        config,
        node_labels={key: value for key, value in config.node_labels.items() if _is_ours(key)} | profile.labels,
        node_taints=profile.taints,
        allow_scheduling_on_control_plane=profile.schedulable,
        console_password_hash=profile.console_password_hash,
        network=replace(config.network, dns_nameservers=profile.dns, ntp_servers=profile.ntp),
    )
