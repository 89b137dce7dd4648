"""Sets up the host's part of the pod network: forwarding, masquerading, routes and the bridge."""

import json
import logging
from contextlib import suppress
from ipaddress import ip_network
from pathlib import Path

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run, succeeds
from monok8s.base.retry import wait
from monok8s.kube import kubectl
from monok8s.system.machine import Machine
from monok8s.system.rules import network

log = logging.getLogger(__name__)
# Marks the routes that are ours to remove.
_ROUTE_PROTOCOL = "77"


def _masquerade(pods: str, *match: str) -> None:
    program = "ip6tables" if ":" in pods else "iptables"
    rule = ("POSTROUTING", "--source", pods, *match, "--jump", "MASQUERADE")
    if not succeeds(program, "--wait", "--table", "nat", "--check", *rule):
        run(program, "--wait", "--table", "nat", "--append", *rule)


def forward(machine: Machine) -> None:
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    bridged = Path("/proc/sys/net/bridge/bridge-nf-call-iptables")
    # Also for IPv6, or pods could pass a NetworkPolicy by their link-local addresses.
    for switch in filter(Path.exists, (bridged, bridged.with_name("bridge-nf-call-ip6tables"))):
        switch.write_text("1")
    if machine.config.pod_subnet6:
        # A router would otherwise drop the default route that it has been advertised.
        Path("/proc/sys/net/ipv6/conf", machine.interface, "accept_ra").write_text("2")
        Path("/proc/sys/net/ipv6/conf/all/forwarding").write_text("1")
    if not machine.config.uses_bridge or network.awaits_cluster_settings(machine.config):
        paths.CNI_CONFIG.unlink(missing_ok=True)
        return
    for pods in machine.config.pod_subnets:
        _masquerade(pods, "!", "--destination", pods)
        if not bridged.exists():
            # A lab's host may lack br_netfilter. A Service's answer would then cross the bridge untranslated.
            _masquerade(pods, "--out-interface", network.BRIDGE, "--match", "conntrack", "--ctstate", "DNAT")
    # The routes of the last boot carry pods' traffic until the agent has reached the API.
    restore_routes(machine)


def restore_routes(machine: Machine) -> None:
    routes = network.Routes()
    with suppress(Failure):
        routes = files.load(paths.ROUTES, network.Routes) or routes
    route_to_pods(machine, routes)


def set_routes(routes: network.Routes) -> None:
    for family in ("-4", "-6"):
        for route in json.loads(run("ip", "-json", family, "route", "show", "protocol", _ROUTE_PROTOCOL) or "[]"):
            if route["dst"] not in routes.via:
                run("ip", "route", "delete", route["dst"], "protocol", _ROUTE_PROTOCOL)
    for pods, address in routes.via.items():
        try:
            run("ip", "route", "replace", str(ip_network(pods)), "via", address, "protocol", _ROUTE_PROTOCOL)
        except (CommandFailure, ValueError) as error:
            log.warning("no route to the pods of %s, which must share a link with this node: %s", address, error)
    files.save(paths.ROUTES, routes)


def route_to_pods(machine: Machine, routes: network.Routes) -> None:
    """Sets the routes to other nodes' pods. Only the bridge needs them."""
    set_routes(routes if machine.config.uses_bridge else network.Routes())


def set_up_pod_network(machine: Machine) -> None:
    def configure() -> str | None:
        if not (node := kubectl.own_node(machine)).pod_range:
            return "the Node has no pod range"
        mtu = int(Path("/sys/class/net", machine.interface, "mtu").read_text())
        range6 = node.pod_range6 if machine.config.pod_subnet6 else ""
        files.write(paths.CNI_CONFIG, json.dumps(network.bridge_cni(node.pod_range, mtu, range6), indent=2))
        return None

    if machine.config.uses_bridge:
        wait(configure, kubectl.API_TIMEOUT, quiet=True)
