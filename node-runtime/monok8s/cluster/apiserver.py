"""Blocks other hosts from a starting API server, which answers "forbidden" until it has loaded its roles."""

import socket
import threading
from contextlib import suppress

from monok8s.base import errors
from monok8s.base.errors import Failure
from monok8s.base.process import run, succeeds
from monok8s.base.retry import wait
from monok8s.kube import kubectl
from monok8s.model import names
from monok8s.system import services
from monok8s.system.machine import Machine

_TABLE = "inet monok8s_api_start"
_LONGEST = 60


def close_port(seconds: int) -> None:
    """Rejects remote clients for a time. The kernel then opens the port, even if this process has died."""
    rules = f"""
        table {_TABLE}
        delete table {_TABLE}
        table {_TABLE} {{
            set closed {{ type inet_service; flags timeout; elements = {{ {names.API_PORT} timeout {seconds}s }}; }}
            chain input {{
                type filter hook input priority filter;
                iifname != "lo" tcp dport @closed reject with tcp reset
            }}
        }}
    """
    run("nft", "--file=-", stdin=rules)


def open_port() -> None:
    succeeds("nft", f"delete table {_TABLE}")


def unready(machine: Machine) -> str | None:
    try:
        # Each kubectl takes processor time from the server that it is waiting for.
        socket.create_connection((machine.config.address, names.API_PORT), timeout=5).close()
        kubectl.as_admin("get", "--raw", "/readyz", f"--server=https://{machine.config.address}:{names.API_PORT}")
    except (Failure, OSError):
        return "it is not ready"
    return None


def _open_when_ready(machine: Machine) -> None:
    with suppress(Failure):
        wait(lambda: unready(machine), _LONGEST, quiet=True)
    open_port()


def hold_clients(machine: Machine) -> None:
    """Closes the port until the API server is ready. Call it just before the server starts."""
    with errors.tolerating("hold back the API server's clients"):
        close_port(_LONGEST)
        threading.Thread(target=_open_when_ready, args=(machine,)).start()


def start_kubelet(machine: Machine) -> None:
    if machine.config.is_control_plane and not services.is_started("kubelet"):
        hold_clients(machine)
    services.start("kubelet")
