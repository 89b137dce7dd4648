"""Installs Cilium from a control plane that has no stack, and removes what it leaves on a node."""

import json
import shutil
from pathlib import Path

from monok8s.addons.cilium import rules as cilium
from monok8s.addons.options import MANAGER
from monok8s.base import paths
from monok8s.base.process import run, succeeds
from monok8s.base.retry import wait
from monok8s.kube import kubectl
from monok8s.model.workloads import Object
from monok8s.system.machine import Machine

# Those of its proxies, of IPsec and of tunnel endpoints.
_ROUTE_TABLES = ("2004", "2005", "200", "202")
_FILES = ("sys/fs/bpf/cilium", "sys/fs/bpf/tc/globals/cilium_*", "run/cilium", "opt/cni/bin/cilium-*")


def _apply(objects: list[Object]) -> None:
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    command = ("kubectl", "apply", "--server-side", "--force-conflicts", f"--field-manager={MANAGER}", "--filename=-")
    places = (f"--kubeconfig={paths.ADMIN_CONF}", f"--cache-dir={paths.RUN / 'kubectl'}", "--request-timeout=30s")

    def applied() -> None:
        run(*command, *places, stdin=listed)

    wait(applied, kubectl.API_TIMEOUT, interval=2)


def _crd_missing() -> str | None:
    served = kubectl.as_admin("get", "crd", cilium.NODE_CONFIG_CRD, "--ignore-not-found", "--output=name")
    return None if served else "Cilium's operator has not made its CRDs; see `kubectl get pods -n kube-system`"


def install(machine: Machine) -> None:
    """Applies Cilium on a control plane that formed its cluster alone. Elsewhere a stack owns the objects."""
    config, board = machine.config, machine.release.board
    if not (config.cni_plugin == "cilium" and config.is_control_plane and config.init_control_plane):
        return
    host, _, port = config.endpoint.rpartition(":")
    _apply([cilium.config_map(MANAGER), *cilium.operator((host, port), MANAGER)])
    if board.hardware.ports:
        # An agent reads these only when its pod is made.
        wait(_crd_missing, kubectl.API_TIMEOUT, interval=2)
        own = [] if machine.interface == board.interface else [config.name]
        overrides = [cilium.device_config(name, machine.interface, MANAGER) for name in own]
        _apply([cilium.board_config(board.name, [board.interface], MANAGER), *overrides])
    _apply(cilium.agent((host, port), MANAGER))


def _remove_routing() -> None:
    for family in ("-4", "-6"):
        # A kernel may have no IPv6.
        rules = json.loads(run("ip", family, "-json", "rule", "show")) if succeeds("ip", family, "rule") else []
        for rule in rules:
            if rule.get("table") in _ROUTE_TABLES and "fwmark" in rule:
                run("ip", family, "rule", "delete", "priority", str(rule["priority"]), "table", rule["table"])
                succeeds("ip", family, "route", "flush", "table", rule["table"])
        # Cilium moves the kernel's first rule behind its own. Without either, the node gets no traffic.
        local = [rule["priority"] for rule in rules if rule.get("table") == "local"]
        if 100 in local:
            if 0 not in local:
                run("ip", family, "rule", "add", "priority", "0", "table", "local", "protocol", "kernel")
            run("ip", family, "rule", "delete", "priority", "100", "table", "local")


def remove(root: Path = Path("/")) -> None:
    """Removes Cilium's routes, BPF programs and files. The reset itself removes links and netfilter rules."""
    _remove_routing()
    while (root / "run/cilium/cgroupv2").is_mount():
        run("umount", "--lazy", root / "run/cilium/cgroupv2")
    for path in (found for pattern in _FILES for found in root.glob(pattern)):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
