"""How the workstation reaches an address: directly, or through the gateway of a lab that is not routed to it."""

import shlex
import socket
import sys
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from monok8s.base import files
from monok8s_pulumi.workstation import cache, tunnel


def _file(subnet: IPv4Network) -> Path:
    return cache.directory() / "gateways" / str(subnet).replace("/", "_")


def note(subnet: IPv4Network, port: int) -> None:
    files.write(_file(subnet), str(port))


def forget(subnet: IPv4Network) -> None:
    _file(subnet).unlink(missing_ok=True)


def _gateway(host: str) -> int | None:
    """Its port on loopback."""
    for file in (cache.directory() / "gateways").glob("[0-9]*"):
        # The host may be a name, and another lab may be going.
        with suppress(ValueError, FileNotFoundError):
            if IPv4Address(host) in IPv4Network(file.name.replace("_", "/")):
                return int(file.read_text())
    return None


def connect(host: str, port: int, timeout: float) -> socket.socket:
    if not (gateway := _gateway(host)):
        return socket.create_connection((host, port), timeout)
    (connection := tunnel.connect(gateway, host, port, timeout)).settimeout(timeout)
    return connection


def ssh_options(host: str) -> tuple[str, ...]:
    if not (gateway := _gateway(host)):
        return ()
    command = shlex.join([sys.executable, "-IS", tunnel.__file__, str(gateway)]).replace("%", "%%")
    return (f"ProxyCommand={command} %h %p", "ProxyUseFdpass=yes")


def proxy_url(host: str) -> str:
    return f"http://127.0.0.1:{gateway}" if (gateway := _gateway(host)) else ""
