"""`ctl preflight`: whether `ctl init` can succeed with a configuration. It changes nothing."""

import shutil
import socket
import time
from collections.abc import Callable
from ipaddress import IPv4Interface, IPv4Network
from itertools import combinations
from pathlib import Path

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.cluster import join, kubeadm, skew, tokens
from monok8s.cluster.rules.membership import Action, require_version
from monok8s.config import nodespec
from monok8s.hardware.rules.checkup import Checkup, Finding
from monok8s.model import names
from monok8s.system.machine import Machine
from monok8s.system.network import require_local_address
from monok8s.upgrade.host import checkpoint

_PROGRAMS = ("kubeadm", "kubelet", "kubectl", "ip", "iptables", "nft")
_STATES = {
    Action.WAIT: "fresh, and waits for a token or for its stack",
    Action.INIT: "fresh, and will form a cluster",
    Action.JOIN: "fresh, and will join a cluster",
    Action.RESUME: "a member of a cluster",
}


def _state(machine: Machine) -> str:
    if (action := join.action(machine)) is not Action.RESUME:
        require_version(machine.config, machine.release.version)
    unfinished = action is not Action.RESUME and kubeadm.membership()
    return _STATES[action] + ", once its unfinished attempt is cleared away" * bool(unfinished)


def _address(machine: Machine) -> str:
    own = machine.config.network
    if not (paths.SYS / "class/net" / machine.interface).exists():
        raise Failure(f"there is no interface {machine.interface}; correct MKS_MGMT_IFACE")
    if machine.config.address != str(IPv4Interface(own.management_cidr).ip):
        require_local_address(machine)
    return f"{machine.config.address} on {machine.interface}"


def _subnets(machine: Machine) -> str:
    config = machine.config
    subnets = {
        "MKS_MGMT_ADDRESS": config.network.management_cidr,
        "MKS_POD_SUBNET": config.pod_subnet,
        "MKS_SERVICE_SUBNET": config.service_subnet,
    }
    for one, other in combinations(subnets, 2):
        if IPv4Network(subnets[one], strict=False).overlaps(IPv4Network(subnets[other], strict=False)):
            raise Failure(f"{one} ({subnets[one]}) overlaps {other} ({subnets[other]}); move one to a free range")
    return ", ".join(subnets.values())


def _release(machine: Machine) -> str:
    archives = [Path("/", image.archive) for image in machine.release.images.values()]
    missing = [name for name in _PROGRAMS if not shutil.which(name)] + [str(a) for a in archives if not a.is_file()]
    if missing:
        raise Failure(f"the root lacks {', '.join(missing)}; give the node another release")
    return f"{machine.release.id}, with {len(archives)} images"


def _clock(_: Machine) -> str:
    if time.time() < int(paths.BUILT.read_text()):
        raise Failure("the clock is earlier than this release's build; set MKS_NTP_SERVERS, or set the date")
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())


def _room(_: Machine) -> str:
    checkpoint.require_room()
    return f"{shutil.disk_usage(paths.STATE).free >> 20} MiB free"


def _ports(machine: Machine) -> str | None:
    if kubeadm.membership():
        return None
    ports = [10250, *([names.API_PORT, 2379, 2380] if machine.config.is_control_plane else [])]
    for port in ports:
        try:
            socket.create_server(("", port)).close()
        except OSError:
            raise Failure(f"the port {port} is in use; stop what listens there") from None
    return f"{', '.join(map(str, ports))} free"


def _invitation(machine: Machine) -> str | None:
    if join.action(machine) is not Action.JOIN:
        return None
    given = join.enrolment(machine)
    tokens.check(given.endpoint, given.token, given.ca_cert_hash)
    return f"{given.endpoint} knows the token, and has the CA"


def _skew(machine: Machine) -> str | None:
    if join.action(machine) in (Action.INIT, Action.WAIT):
        return None
    if fault := skew.fault(machine):
        raise Failure(fault)
    return f"{machine.release.version} fits the cluster"


# Each returns what it saw, or None if it does not apply, or raises what is wrong.
CHECKS: dict[str, Callable[[Machine], str | None]] = {
    "state": _state,
    "address": _address,
    "subnets": _subnets,
    "release": _release,
    "clock": _clock,
    "room": _room,
    "ports": _ports,
    "settings": nodespec.preflight,
    "join": _invitation,
    "skew": _skew,
}


def examine(machine: Machine) -> Checkup:
    findings = []
    for name, check in CHECKS.items():
        try:
            seen = check(machine)
            findings.append(Finding(name=name, outcome="ok" if seen else "not applicable", detail=seen or ""))
        except (Failure, OSError) as fault:
            findings.append(Finding(name=name, outcome="failed", detail=str(fault)))
    return Checkup(findings=tuple(findings), by_hand=())
