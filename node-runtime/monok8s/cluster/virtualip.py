"""Runs keepalived for the virtual IP, and tells it whether this node's API server is healthy."""

import logging
import signal
import subprocess
import sys
import time
from http import HTTPStatus
from http.client import HTTPSConnection
from ipaddress import IPv4Address
from pathlib import Path

from monok8s.base import files, http, paths
from monok8s.base.errors import Failure
from monok8s.base.process import succeeds
from monok8s.model import names
from monok8s.system import services
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
SERVICE = "virtual-ip"
_PROBE_EVERY = 0.5
# A busy etcd fails a check now and then, and on every control plane at once.
_GRACE = 5


def _keepalived_conf(address: str, interface: str, unfit: Path) -> str:
    """keepalived's configuration. It names no peer: the control planes find each other by multicast."""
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


def start(machine: Machine) -> None:
    if machine.config.is_control_plane and machine.config.virtual_ip:
        services.start(SERVICE)


class _Probe:
    def __init__(self) -> None:
        self._connection = HTTPSConnection("127.0.0.1", names.API_PORT, timeout=3, context=http.unverified())
        self._healthy_until = 0.0

    def is_healthy(self) -> bool:
        try:
            self._connection.request("GET", "/readyz")
            response = self._connection.getresponse()
            response.read()
        except ConnectionRefusedError:
            self._connection.close()
            self._healthy_until = 0
        except http.FAULTS:
            self._connection.close()
        else:
            if response.status == HTTPStatus.OK:
                self._healthy_until = time.monotonic() + _GRACE
        return time.monotonic() < self._healthy_until


def serve(machine: Machine) -> None:
    directory = paths.RUN / SERVICE
    unfit, conf, probe = directory / "unfit", directory / "keepalived.conf", _Probe()
    # One that outlived us would hold the address whatever became of the API server.
    succeeds("pkill", "-x", "keepalived")
    succeeds("pidwait", "-x", "keepalived")
    files.write(unfit, "1\n")
    files.write(conf, _keepalived_conf(machine.config.virtual_ip, machine.interface, unfit))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    options = ("--dont-fork", "--log-console", "--no-syslog", "--vrrp", f"--use-file={conf}")
    with subprocess.Popen(["keepalived", *options]) as keepalived:
        try:
            while keepalived.poll() is None:
                files.write(unfit, "0\n" if probe.is_healthy() else "1\n")
                time.sleep(_PROBE_EVERY)
        finally:
            # It hands the address over as it ends.
            keepalived.terminate()
    raise Failure(f"keepalived has ended with exit code {keepalived.returncode}")
