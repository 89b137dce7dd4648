"""Sets the host's name and management address."""

import fcntl
import json
import socket
import struct
from pathlib import Path

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import run, succeeds
from monok8s.base.retry import wait
from monok8s.system import drivers
from monok8s.system.machine import Machine
from monok8s.system.rules import network

_SIOCGIFADDR = 0x8915
# Seconds. One on USB appears late.
_SLOW_PORT = 30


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


def enable_ipv6(interface: str) -> None:
    """A container's engine turns it off."""
    for name in ("default", "lo", interface):
        (paths.SYSCTL / "net/ipv6/conf" / name / "disable_ipv6").write_text("0")


def _absent_port(machine: Machine) -> str | None:
    drivers.load()
    return None if (paths.SYS / "class/net" / machine.interface).exists() else f"there is no port {machine.interface}"


def set_address(machine: Machine) -> None:
    if machine.release.board.is_generic:
        wait(lambda: _absent_port(machine), _SLOW_PORT)
    config, interface = machine.config, machine.interface
    bring_up(interface, config.network.management_cidr, config.network.management_gateway)
    if config.cidr6:
        enable_ipv6(interface)
        # The kubelet refuses an address that is still being checked for duplicates.
        run("ip", "address", "replace", config.cidr6, "dev", interface, "nodad")
        if gateway := config.network.management_gateway6:
            run("ip", "-6", "route", "replace", "default", "via", gateway, "dev", interface)
    # With no default route, a packet to a Service would be refused before kube-proxy's rules saw it.
    for subnet in () if network.awaits_cluster_settings(config) else config.service_subnets:
        run("ip", "route", "replace", subnet, "dev", interface)


def answers(interface: str, address: str) -> bool:
    """Whether another machine on the link has that IPv4 address."""
    run("ip", "link", "set", "dev", interface, "up")
    # In this mode it needs no address of its own, and fails on an answer.
    return not succeeds("busybox", "arping", "-q", "-D", "-c", "4", "-w", "4", "-I", interface, address)


def move(old: Machine, new: Machine) -> None:
    """Changes the management address, gateway and port. What the old ones had may be gone already."""
    if gateway := old.config.network.management_gateway:
        succeeds("ip", "route", "delete", "default", "via", gateway, "dev", old.interface)
    pairs = (
        (old.config.network.management_cidr, new.config.network.management_cidr),
        (old.config.cidr6, new.config.cidr6),
    )
    for before, after in pairs:
        if before and (before, old.interface) != (after, new.interface):
            succeeds("ip", "address", "delete", before, "dev", old.interface)
    set_address(new)
    set_hostname(new)
    # The neighbours may still know the address by another port.
    succeeds("busybox", "arping", "-q", "-U", "-c", "1", "-w", "1", "-I", new.interface, new.config.address)
