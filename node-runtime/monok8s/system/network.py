"""Sets the host's name and management address."""

import fcntl
import json
import socket
import struct
from pathlib import Path

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.system.machine import Machine
from monok8s.system.rules import network

_SIOCGIFADDR = 0x8915


def address_of(interface: str) -> str:
    """Empty while it has none."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        try:
            answer = fcntl.ioctl(any_socket, _SIOCGIFADDR, struct.pack("40s", interface.encode()))
        except OSError:
            return ""
    return socket.inet_ntoa(answer[20:24])


def set_hostname(machine: Machine) -> None:
    socket.sethostname(machine.config.network.hostname)
    files.write(Path("/etc/hostname"), machine.config.network.hostname + "\n")
    files.write(Path("/etc/hosts"), network.hosts(machine.config))


def bring_up(interface: str, address: str, gateway: str) -> None:
    run("ip", "link", "set", "dev", "lo", "up")
    run("ip", "link", "set", "dev", interface, "up")
    run("ip", "address", "replace", address, "dev", interface)
    if gateway:
        run("ip", "route", "replace", "default", "via", gateway, "dev", interface)


def require_local_address(machine: Machine) -> None:
    links = json.loads(run("ip", "-json", "-4", "address", "show"))
    if machine.config.address not in {found.get("local") for link in links for found in link["addr_info"]}:
        raise Failure(
            f"the node IP {machine.config.address} is on none of this node's interfaces; "
            "set MKS_APISERVER_ADVERTISE_ADDRESS to the management address, or leave it empty"
        )


def set_address(machine: Machine) -> None:
    settings, interface = machine.config.network, machine.interface
    bring_up(interface, settings.management_cidr, settings.management_gateway)
    # With no default route, a packet to a Service would be refused before kube-proxy's rules saw it.
    if not network.awaits_cluster_settings(machine.config):
        run("ip", "route", "replace", machine.config.service_subnet, "dev", interface)
