"""Finds waiting installers. An answer only says where to look: SSH's pinned host key decides what is trusted."""

import selectors
import socket
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import NamedTuple

import psutil

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.install.rules import discovery
from monok8s.model import names

WIDEST = 22
# A probe to an absent host stays in its socket's buffer until ARP gives up.
_PER_SOCKET = 64


class Sighting(NamedTuple):
    # Where the answer came from.
    address: str
    answer: discovery.Answer


def own_networks() -> list[str]:
    """Their broadcast addresses."""
    usable = {name for name, link in psutil.net_if_stats().items() if {"up", "broadcast"} <= set(link.flags.split(","))}
    own = (entry for name, entries in psutil.net_if_addrs().items() if name in usable for entry in entries)
    networks = {
        IPv4Interface(f"{each.address}/{each.netmask}").network for each in own if each.family == socket.AF_INET
    }
    return [str(network.broadcast_address) for network in sorted(networks) if network.prefixlen < 31]


def within(text: str) -> list[str]:
    """Each address of a network, since no router passes a broadcast on."""
    try:
        network = IPv4Network(text, strict=False)
    except ValueError:
        raise Failure(f"{text!r} is not an IPv4 network; write it as in 192.168.1.0/24") from None
    if network.prefixlen < WIDEST:
        raise Failure(f"{network} is too large to ask each address; give networks of /{WIDEST} or smaller")
    return [str(host) for host in network.hosts()]


def around(address: str) -> list[str]:
    """The network of an address with its prefix length: of a large one, the nearest part and the broadcast address."""
    own = IPv4Interface(address)
    if own.network.prefixlen >= WIDEST:
        return within(address)
    return [str(own.network.broadcast_address), *within(f"{own.ip}/{WIDEST}")]


def _answers(selector: selectors.BaseSelector, seconds: float) -> Iterable[Sighting]:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        for key, _ in selector.select(left):
            with suppress(OSError, Failure):
                data, (sender, _) = key.data.recvfrom(discovery.PROBE_SIZE)
                yield Sighting(sender, documents.decode(data, discovery.Answer, "an answer"))


def find(targets: Sequence[str], seconds: float = 2) -> list[Sighting]:
    found: set[Sighting] = set()
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        batches = []
        for start in range(0, len(targets), _PER_SOCKET):
            sender = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            sender.setblocking(False)
            selector.register(sender, selectors.EVENT_READ, sender)
            batches.append((sender, targets[start : start + _PER_SOCKET]))
        # Twice, because a datagram may be lost.
        for _ in range(2):
            for sender, batch in batches:
                for target in batch:
                    with suppress(OSError):
                        sender.sendto(discovery.probe(), (target, names.DISCOVERY_PORT))
            found.update(_answers(selector, seconds / 2))
    return sorted(found, key=lambda sighting: (sighting.answer.serial, IPv4Address(sighting.address)))
