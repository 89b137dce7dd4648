"""A node's further addresses and routes, and its VLANs, bonds and bridges.

iproute2 does the work. ifupdown-ng, which both flavors also have, would pass the values through a shell, and cannot
change the management port without taking it down.
"""

import json
import shlex
from collections.abc import Iterator
from ipaddress import ip_network
from pathlib import Path
from typing import Any

from monok8s.base import files, paths
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.base.process import run, succeeds
from monok8s.base.schema import Fault, Faults
from monok8s.config.rendering import File
from monok8s.config.rules import links as rules
from monok8s.config.rules.links import DHCP, Link, Links, Route
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.rules.vitals import Watch
from monok8s.config.section import Section
from monok8s.model.versions import Version
from monok8s.system import dhcp, kernel, network, services
from monok8s.system.machine import Machine

SCRIPTS = Path("/etc/init.d")
APPLIED = paths.RUN / "links.json"
# They mark our routes, and let those of the management address go first.
_OURS = ("protocol", "78", "metric", "1100")


class _Applied(Document, frozen=True, kw_only=True):
    links: dict[str, Link] = {}
    # Whether each link was up, and its MTU, before the settings first named it.
    found: dict[str, tuple[bool, int]] = {}


def _wanted(spec: NodeSpec) -> dict[str, Link]:
    return spec.get("links", dict[str, Link], {})


def _live() -> dict[str, dict[str, Any]]:
    return {link["ifname"]: link for link in json.loads(run("ip", "-json", "address", "show"))}


def _named(links: Links) -> set[str]:
    return {*links, *(lower for link in links.values() for lower in link.lower)}


def _route(name: str, route: Route) -> tuple[str, ...]:
    # With DHCP, the router is not yet in any network of the link.
    return (route.to, *(("via", route.via, "onlink") if route.via else ()), "dev", name, *_OURS)


def _dhcp_service(name: str) -> File:
    program, *arguments = dhcp.client(name)
    lines = (f"command=/usr/bin/{program}", f"command_args={shlex.quote(shlex.join(arguments))}")
    script = "\n".join(["#!/usr/sbin/openrc-run", *lines, ". /usr/lib/monok8s/supervised.sh", ""])
    return File(SCRIPTS / f"dhcp-{name}", script, 0o700)


def _take_away(name: str, old: Link, new: Link, mtu: int | None) -> None:
    """Removes what the link no longer has. Any of it may be gone already."""
    if DHCP in old.address and DHCP not in new.address and (script := SCRIPTS / f"dhcp-{name}").exists():
        services.stop(script.name)
        script.unlink()
        succeeds("ip", "-4", "address", "flush", "dev", name)
    for route in set(old.routes) - set(new.routes):
        succeeds("ip", "route", "delete", *_route(name, route))
    for address in set(old.static) - set(new.static):
        succeeds("ip", "address", "delete", address, "dev", name)
    for member in set(old.members) - set(new.members):
        succeeds("ip", "link", "set", "dev", member, "nomaster")
    if old.kind and old.kind != new.kind:
        succeeds("ip", "link", "delete", "dev", name)
    elif old.mtu and not new.mtu:
        succeeds("ip", "link", "set", "dev", name, "mtu", str(mtu or 1500))


def _set_up(machine: Machine, name: str, link: Link) -> None:
    if link.vlan:
        run("ip", "link", "set", "dev", link.vlan.link, "up")
    if link.bond and not machine.release.board.shared_kernel and not kernel.is_loaded("bonding"):
        # Left to itself, the module would make a bond0 of its own.
        run("modprobe", "bonding", "max_bonds=0")
    if name not in (live := _live()) and link.kind:
        run("ip", "link", "add", "name", name, *link.kind)
    for member in link.members:
        if live.get(member, {}).get("master") != name:
            run("ip", "link", "set", "dev", member, "down")
            run("ip", "link", "set", "dev", member, "master", name)
        run("ip", "link", "set", "dev", member, "up")
    run("ip", "link", "set", "dev", name, *(("mtu", str(link.mtu)) if link.mtu else ()), "up")
    if any(":" in each for each in (*link.static, *(route.to for route in link.routes))):
        network.enable_ipv6(name)
    for address in link.static:
        run("ip", "address", "replace", address, "dev", name)
    if DHCP in link.address:
        (service := _dhcp_service(name)).put()
        services.start(service.path.name)
    for route in link.routes:
        run("ip", "route", "replace", *_route(name, route))


def _put(machine: Machine, wanted: dict[str, Link]) -> None:
    applied = files.load(APPLIED, _Applied) or _Applied()
    if not (wanted or applied.links):
        return
    for name in reversed(rules.ordered(applied.links)):
        _take_away(name, applied.links[name], wanted.get(name, Link()), applied.found.get(name, (False, None))[1])
    named, live = _named(wanted), _live()
    for name, (was_up, _) in applied.found.items():
        if name not in named and not was_up and name != machine.interface:
            succeeds("ip", "link", "set", "dev", name, "down")
    now = {name: ("UP" in link["flags"], link["mtu"]) for name, link in live.items()} | applied.found
    files.save(APPLIED, _Applied(links=wanted, found={name: now[name] for name in sorted(named & now.keys())}))
    faults = []
    for name in rules.ordered(wanted):
        try:
            _set_up(machine, name, wanted[name])
        except Failure as failure:
            faults.append(f"the link {name} is not set up: {failure}")
    if faults:
        raise Failure(". ".join(faults))


def _routes() -> set[tuple[str, str]]:
    found = set()
    for family, default in (("-4", "0.0.0.0/0"), ("-6", "::/0")):
        for route in json.loads(run("ip", "-json", family, "route", "show", *_OURS[:2]) or "[]"):
            found.add((route["dev"], str(ip_network(default if route["dst"] == "default" else route["dst"]))))
    return found


def _is_in_force(name: str, link: Link, live: dict[str, dict[str, Any]], routes: set[tuple[str, str]]) -> bool:
    own = live.get(name, {"flags": (), "addr_info": (), "mtu": 0})
    return (
        "UP" in own["flags"]
        and link.mtu in (0, own["mtu"])
        and set(link.static) <= {f"{each['local']}/{each['prefixlen']}" for each in own["addr_info"]}
        and all(live.get(member, {}).get("master") == name for member in link.members)
        and all((name, route.to) in routes for route in link.routes)
        and (DHCP not in link.address or services.is_started(f"dhcp-{name}"))
    )


class NetworkLinks(Section):
    keys = {"links": rules.read}
    # A port loses its routes together with its last address.
    follows = ("address", "interface")

    def validate(self, spec: NodeSpec, version: Version) -> Iterator[Fault]:
        return (fault._replace(place=("links", *fault.place)) for fault in rules.faults(_wanted(spec)))

    def watches(self, before: NodeSpec, after: NodeSpec) -> Watch:
        return Watch.NETWORK if _wanted(before) != _wanted(after) else Watch.NOTHING

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        wanted, live = _wanted(spec), _live().keys()
        made = {name for name, link in (files.load(APPLIED, _Applied) or _Applied()).links.items() if link.kind}
        faults = list(rules.conflicts(wanted, machine.interface, machine.config.subnets))
        for name in sorted(_named(wanted)):
            if wanted.get(name, Link()).kind and name in live - made:
                faults.append(Fault((name,), "is the name of a link that the node already has", "choose another"))
            elif not wanted.get(name, Link()).kind and name not in live - made:
                faults.append(Fault((name,), "is no port of this node", "see `ip link` there"))
        if faults:
            raise Faults(fault._replace(place=("links", *fault.place)) for fault in faults)

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        _put(machine, _wanted(spec))

    def drift(self, machine: Machine, spec: NodeSpec) -> list[str]:
        if not (wanted := _wanted(spec)):
            return []
        live, routes = _live(), _routes()
        # One whose port is missing is a fault, which is tried again less often.
        ports = {name for name in _named(wanted) if not wanted.get(name, Link()).kind}
        able = {name: link for name, link in wanted.items() if {name, *link.lower} & ports <= live.keys()}
        return [f"the link {name} was changed" for name in able if not _is_in_force(name, able[name], live, routes)]

    def remove(self, machine: Machine) -> None:
        _put(machine, {})
