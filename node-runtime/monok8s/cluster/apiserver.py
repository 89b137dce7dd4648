"""Blocks other hosts from a starting API server, which answers "forbidden" until it has loaded its roles."""

import threading
from contextlib import closing, suppress
from http import HTTPStatus

from monok8s.base import errors, paths
from monok8s.base.errors import Failure
from monok8s.base.process import run, succeeds
from monok8s.base.retry import wait
from monok8s.kube import kubeconfig
from monok8s.kube.access import Access
from monok8s.kube.client import FAULTS, Wire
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


def own(machine: Machine) -> Access:
    """The admin's access to this node's own server. A kubectl for each poll would slow the server's start."""
    config = kubeconfig.find(paths.ADMIN_CONF)
    server = f"https://{machine.config.address}:{names.API_PORT}"
    return Access(config._replace(cluster=config.cluster | {"server": server}))


def unready(machine: Machine) -> str | None:
    with suppress(Failure, *FAULTS), closing(Wire(own(machine))) as wire:
        if wire.ask("GET", "/readyz", None, "").status == HTTPStatus.OK:
            return None
    return "it is not ready"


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
