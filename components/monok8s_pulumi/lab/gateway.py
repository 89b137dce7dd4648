"""A way into a lab whose addresses are not routed to the workstation, as under Docker Desktop.

It is a container on the lab's network with a proxy, whose port the engine publishes on loopback.
"""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from monok8s_pulumi.build import docker
from monok8s_pulumi.workstation import routes

NO_NAT = "--opt=com.docker.network.bridge.enable_ip_masquerade=false"
_PORT_LABEL = "io.monok8s.gateway"


def is_routed(subnet: IPv4Network) -> bool:
    """Whether this machine has the bridge's address. No packet is sent."""
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((str(subnet[2]), 9))
        return IPv4Address(probe.getsockname()[0]) == subnet[1]
    return False


def _name(network: str) -> str:
    # No device has an underscore in its name.
    return f"{network}._gateway"


def address(subnet: IPv4Network) -> IPv4Address:
    return subnet[-2]


def create(network: str, subnet: IPv4Network, outer: IPv4Network, image: str) -> None:
    """`outer` is a free subnet. The engine publishes no port of a container that has only an internal network."""
    name = _name(network)
    # The kubeconfig will name it, so the engine must not choose another at each start.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    docker.call("network", "create", f"--subnet={outer}", NO_NAT, name)
    docker.call(
        *("create", f"--name={name}", f"--label={_PORT_LABEL}={port}", f"--network={name}", "--dns=127.0.0.1"),
        *(f"--publish=127.0.0.1:{port}:{port}", "--sysctl=net.ipv4.ip_forward=0", "--cap-drop=ALL", "--user=65534"),
        *("--restart=unless-stopped", "--stop-signal=KILL", "--entrypoint=python3", image),
        *("-c", Path(__file__).with_name("proxy.py").read_text(), str(subnet), str(port)),
    )
    docker.call("network", "connect", f"--ip={address(subnet)}", network, name)


def start(network: str, subnet: IPv4Network) -> bool:
    """False if the network has no gateway."""
    if not (port := docker.label(docker.inspect("container", _name(network)), _PORT_LABEL)):
        return False
    docker.call("start", _name(network))
    routes.note(subnet, int(port))
    return True


def remove(network: str, subnet: IPv4Network) -> None:
    routes.forget(subnet)
    if docker.inspect("container", name := _name(network)):
        docker.call("rm", "--force", name)
    if docker.inspect("network", name):
        docker.call("network", "rm", name)
