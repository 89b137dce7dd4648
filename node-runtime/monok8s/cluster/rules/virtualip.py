"""keepalived's configuration."""

from ipaddress import IPv4Address
from pathlib import Path


def keepalived_conf(address: str, interface: str, unfit: Path) -> str:
    """The same on every control plane, and naming no other: they find each other by multicast."""
    # Two clusters on one link need different ids, and have different addresses.
    router = (int(IPv4Address(address)) - 1) % 256 % 255 + 1
    return f"""\
global_defs {{
    vrrp_version 3
    vrrp_garp_master_refresh 60
}}
track_file unfit {{
    file {unfit}
}}
vrrp_instance api {{
    state BACKUP
    # A control plane that returns does not break the connections a second time.
    nopreempt
    interface {interface}
    virtual_router_id {router}
    advert_int 1
    virtual_ipaddress {{
        {address}/32
    }}
    track_file {{
        unfit weight 0
    }}
}}
"""
