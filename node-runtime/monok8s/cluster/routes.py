"""Shares the routes to pods: the controller writes a table into a ConfigMap, and the agents read it.

The same ConfigMap tells them whether to enforce NetworkPolicy.
"""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from operator import attrgetter
from typing import Self

from msgspec import UNSET, UnsetType

from monok8s.base import documents
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.kube.api import Api, ApiFailure, ApiUnavailable, Object
from monok8s.kube.informer import Informer
from monok8s.model import names, workloads
from monok8s.model.nodes import Node
from monok8s.system.rules.network import Routes

log = logging.getLogger(__name__)
_KEY, _POLICY_KEY = "routes.json", "networkPolicy"
_ENFORCED = "enforced"
_REFUSED_FOR = 60.0
# All that the table says of a node. Nodes change often in a rollout, and this seldom does.
_ENTRY = attrgetter("name", "pod_range", "address", "pod_range6", "address6")
# Seconds between two lists of the Nodes: the least, and for each node. So a fleet's lists do not grow with its square.
_CHECK_EVERY, _POLL_EVERY = (60.0, 2.0), (3.0, 0.2)


class RouteTable(Document, frozen=True, kw_only=True):
    """Every node's pod range and address, so that no agent has to watch all Nodes."""

    # Each node's pod range and address, either of which may be empty.
    nodes: dict[str, tuple[str, str]] = {}
    # Likewise for IPv6. Unset without it, so that an agent of an earlier release finds the text that it expects.
    nodes6: dict[str, tuple[str, str]] | UnsetType = UNSET

    @classmethod
    def of(cls, nodes: Iterable[Node]) -> Self:
        entries = list(map(_ENTRY, nodes))
        six = {name: (pods, address) for name, _, _, pods, address in entries if pods}
        return cls(nodes={name: (pods, address) for name, pods, address, _, _ in entries}, nodes6=six or UNSET)

    def routes_of(self, own: str) -> Routes:
        others = (entry for table in (self.nodes, self.nodes6 or {}) for name, entry in table.items() if name != own)
        return Routes(via={pods: address for pods, address in others if pods and address})


def _data(found: Object) -> dict[str, str]:
    return dict(found.get("data") or {})


def _table(text: str) -> RouteTable:
    try:
        return documents.decode(text, RouteTable, "the route table")
    except Failure:
        return RouteTable()


def enforcing(found: Object) -> tuple[str, ...] | None:
    """The nodes' addresses if the ConfigMap says to enforce NetworkPolicy, and else None."""
    if _data(found).get(_POLICY_KEY) != _ENFORCED:
        return None
    return tuple(address for _, address in _table(_data(found).get(_KEY, "")).nodes.values() if address)


def _mirror(api: Api, changed: threading.Event) -> Informer[dict[str, str]]:
    return Informer(api, api.config_maps, _data, changed, only=names.ROUTE_TABLE)


class TableWriter:
    def __init__(self, api: Api, changed: threading.Event, *, network_policy: bool = True) -> None:
        self._api, self.mirror, self._network_policy = api, _mirror(api, changed), network_policy
        self._nodes: Mapping[str, Node] | None = None
        self._entries: list[tuple[str, ...]] = []
        self._text = ""
        self._refused_until, self._warned = 0.0, False

    def reconcile(self, nodes: Mapping[str, Node], before_writing: Callable[[], None]) -> None:
        """Writes the table if it has changed. A refusal is only logged, since agents can do without it."""
        if time.monotonic() < self._refused_until:
            return
        if nodes is not self._nodes and (entries := list(map(_ENTRY, nodes.values()))) != self._entries:
            self._entries, self._text = entries, documents.encode(RouteTable.of(nodes.values())).decode()
        self._nodes = nodes
        try:
            stored, data = self.mirror.read().get(names.ROUTE_TABLE), {_KEY: self._text}
            # Once it has begun, a node that comes with an old release does not end it.
            has_begun = _POLICY_KEY in (stored or {})
            if self._network_policy and (has_begun or not any(node.is_legacy for node in nodes.values())):
                data[_POLICY_KEY] = _ENFORCED
            if stored != data and self._text:
                before_writing()
                labels = workloads.labels("routes", "monok8s-controller")
                self.mirror.wrote(self._api.put_config_map(names.ROUTE_TABLE, labels, data, exists=stored is not None))
        except ApiUnavailable:
            raise
        except ApiFailure as failure:
            self.mirror.drop()
            if failure.code in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return
            if not self._warned:
                log.warning(
                    "could not write the route table: %s; apply this release's `ctl create controller`", failure
                )
            self._refused_until, self._warned = time.monotonic() + _REFUSED_FOR, True


class TableReader:
    """Reads the table, and polls the Nodes instead while it is missing or wrong, as with no controller."""

    def __init__(self, api: Api, node: str, changed: threading.Event) -> None:
        self._api, self._node, self._mirror = api, node, _mirror(api, changed)
        self._text, self._routes = "", Routes()
        self._is_trusted, self._due, self._refused_until = False, 0.0, 0.0

    @property
    def is_polling(self) -> bool:
        return not self._is_trusted or self._mirror.next_try < float("inf")

    def _stored(self) -> str:
        try:
            stored = self._mirror.read() if time.monotonic() > self._refused_until else {}
            return stored.get(names.ROUTE_TABLE, {}).get(_KEY, "")
        except ApiFailure as failure:
            if failure.code != HTTPStatus.FORBIDDEN:
                raise
            self._refused_until = time.monotonic() + _REFUSED_FOR
            return ""

    def _use(self, table: RouteTable, *, trusted: bool) -> None:
        least, for_each = _CHECK_EVERY if trusted else _POLL_EVERY
        self._due = time.monotonic() + max(least, for_each * len(table.nodes)) * random.uniform(1, 1.5)
        self._routes, self._is_trusted = table.routes_of(self._node), trusted

    def routes(self) -> Routes:
        if (text := self._stored()) != self._text:
            self._text, table = text, _table(text)
            if self._node in table.nodes:
                self._use(table, trusted=True)
            elif self._is_trusted:
                self._due = 0
        if time.monotonic() >= self._due:
            table = RouteTable.of(self._api.nodes())
            self._use(table, trusted=documents.encode(table).decode() == text)
        return self._routes

    def close(self) -> None:
        self._mirror.drop()
