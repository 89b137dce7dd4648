"""Connects the virtual machine to the lab's bridge, in place of the container."""

import subprocess
from ipaddress import IPv4Interface
from pathlib import Path

TAP = "tap0"
_UPLINK, _BRIDGE = "eth0", "br0"
# dnsmasq answers only on an interface with an address. No route leads to this one.
_SERVER = "169.254.0.1"


def connect(address: IPv4Interface) -> str:
    """Returns the virtual machine's MAC address. It is the container's, so that no ARP cache goes stale."""
    mac = Path("/sys/class/net", _UPLINK, "address").read_text().strip()
    commands = [
        f"address flush dev {_UPLINK}",
        f"link set {_UPLINK} address {int(mac[:2], 16) ^ 0x80:02x}{mac[2:]}",
        f"link add {_BRIDGE} type bridge",
        f"tuntap add {TAP} mode tap",
        *(f"link set {port} master {_BRIDGE} up" for port in (_UPLINK, TAP)),
        f"address add {_SERVER}/32 dev {_BRIDGE}",
        f"link set {_BRIDGE} up",
    ]
    subprocess.run(["ip", "-batch", "-"], input="\n".join([*commands, ""]), text=True, check=True)
    options = [
        *("--conf-file=/dev/null", "--port=0", "--leasefile-ro", "--no-ping", "--quiet-dhcp", "--dhcp-broadcast"),
        *(f"--interface={_BRIDGE}", f"--shared-network={_BRIDGE},{address.ip}"),
        f"--dhcp-range={address.network.network_address},static,{address.netmask}",
        *(f"--dhcp-host={mac},{address.ip},infinite", "--dhcp-ignore=tag:!known"),
        # The lab has no router and no DNS server.
        *("--dhcp-option=option:router", "--dhcp-option=option:dns-server"),
    ]
    subprocess.run(["dnsmasq", *options], check=True)
    return mac
