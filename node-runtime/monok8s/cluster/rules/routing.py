"""The table from which every agent takes its routes, so that none has to watch all the Nodes."""

from collections.abc import Iterable
from typing import Self

from monok8s.base.documents import Document
from monok8s.model.nodes import Node
from monok8s.system.rules.network import Routes


class RouteTable(Document, frozen=True, kw_only=True):
    # Each node's pod range and address, either of which may be empty.
    nodes: dict[str, tuple[str, str]] = {}

    @classmethod
    def of(cls, nodes: Iterable[Node]) -> Self:
        return cls(nodes={node.name: (node.pod_range, node.address) for node in nodes})

    def routes_of(self, own: str) -> Routes:
        others = (entry for name, entry in self.nodes.items() if name != own)
        return Routes(via={pods: address for pods, address in others if pods and address})
