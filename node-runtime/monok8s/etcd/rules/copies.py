"""Which worker keeps a copy of a lone control plane's latest snapshot."""

from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta

from monok8s.base.documents import Document
from monok8s.model import names
from monok8s.model.nodes import Node

# A directory in the URLs of the release repository, and a file in it.
PLACE, OFFER = "backup", "offer.pem"
SUFFIX = ".backup"


class Offer(Document, frozen=True, kw_only=True):
    """The cluster's CA signs it."""

    # That of the snapshot, without its suffix.
    name: Annotated[str, Meta(pattern=r"\A[0-9][\w.-]{0,99}\Z")]
    size: int
    sha256: str
    # The Node that is to keep it. Empty for none.
    keeper: str = ""


def keeper(listed: Iterable[dict[str, Any]], stack: str) -> str:
    """The stack's first worker that can fetch it. Several control planes have each other's data, and need none."""
    nodes = [(Node.of(node), node["metadata"].get("annotations", {})) for node in listed]
    if sum(node.control_plane for node, _ in nodes) > 1:
        return ""
    able = [
        node
        for node, annotations in nodes
        if not node.control_plane
        and node.labels.get(names.STACK_LABEL, "") == stack
        and annotations.get(names.AUTHENTICATES_ANNOTATION) == str(node.release)
    ]
    return min(able, key=lambda node: (not node.ready, node.name)).name if able else ""
