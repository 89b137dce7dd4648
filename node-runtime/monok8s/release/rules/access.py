"""Who may fetch a release from a node's release repository."""

import re
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any, NamedTuple, Self

from monok8s.base.documents import Document
from monok8s.model import names
from monok8s.release.rules.chunks import Span

# The common name of the stack's certificate, and that of its issuer, which has the release key.
STACK, STACK_ISSUER = "monok8s:stack", "monok8s:release-key"
_NODE_PREFIX = "system:node:"
_RANGE = re.compile(r"bytes=([0-9]{1,18})-([0-9]{0,18})")


class KnownNodes(Document, frozen=True, kw_only=True):
    """The cluster's Nodes as last listed, kept for when the API is down."""

    names: tuple[str, ...] = ()
    # The addresses of nodes whose release is too old to present a certificate.
    legacy_addresses: tuple[str, ...] = ()

    @classmethod
    def of(cls, nodes: Iterable[dict[str, Any]]) -> Self:
        listed, addresses = set(), set()
        for node in nodes:
            listed.add(node["metadata"]["name"])
            annotations = node["metadata"].get("annotations", {})
            # After a rollback, an old release rewrites the first annotation and leaves the second, so they differ.
            release = annotations.get(names.RELEASE_ANNOTATION)
            if release and annotations.get(names.AUTHENTICATES_ANNOTATION) != release:
                addresses |= {entry["address"] for entry in node.get("status", {}).get("addresses", [])}
                addresses |= set(annotations.get(names.FETCHES_FROM_ANNOTATION, "").split())
        return cls(names=tuple(sorted(listed)), legacy_addresses=tuple(sorted(addresses)))


class Client(NamedTuple):
    address: str
    # These are from a certificate that TLS has verified.
    name: str = ""
    groups: tuple[str, ...] = ()
    issuer: str = ""

    @property
    def is_stack(self) -> bool:
        return (self.name, self.issuer) == (STACK, STACK_ISSUER)

    @property
    def node(self) -> str:
        is_node = "system:nodes" in self.groups and self.name.startswith(_NODE_PREFIX)
        return self.name.removeprefix(_NODE_PREFIX) if is_node else ""

    def is_among(self, known: KnownNodes) -> bool:
        return self.node in known.names if self.node else self.address in known.legacy_addresses


class Refusal(NamedTuple):
    status: HTTPStatus
    # Sent in the status line, which is the only part of a response that a node reports.
    reason: str


def refusal(client: Client, known: KnownNodes, *, is_current: bool) -> Refusal | None:
    """Why the client is refused, or None. `is_current` says that the Nodes were listed after the request arrived."""
    # With the API down, a node that has only just joined is judged by its certificate alone.
    if client.is_among(known) or (client.node and not is_current):
        return None
    if client.node:
        return Refusal(HTTPStatus.FORBIDDEN, "Forbidden: the cluster has no Node of that name; join the node again")
    if not is_current:
        # A node of an old release abandons its upgrade after a 403, but retries after a 503.
        reason = f"Service Unavailable: the cluster's Nodes cannot be listed, and {client.address} is not a known node"
        return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, reason)
    return Refusal(
        HTTPStatus.FORBIDDEN,
        "Forbidden: releases are for this cluster's nodes and its stack. If this is a node of an old release, "
        f"annotate its Node with {names.FETCHES_FROM_ANNOTATION}={client.address}",
    )


def requested_span(header: str, size: int) -> Span | None:
    """The one range that a Range header names, empty if it lies past the end. Any other form is ignored."""
    if not (found := _RANGE.fullmatch(header)) or (found[2] and int(found[2]) < int(found[1])):
        return None
    return Span(min(int(found[1]), size), min(int(found[2]) + 1, size) if found[2] else size)
