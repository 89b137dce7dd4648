"""Rules for nodes that use another pod network than the bridge, and so do not turn Ready by themselves."""

from collections.abc import Iterable

from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.nodes import Node

# The value of `cluster.cni`. A node with the bridge has no such label.
LABEL = f"{names.GROUP}/cni"
# The kubelet puts its other complaints first, and several in brackets.
_ONLY_THE_NETWORK = "container runtime network not ready"


def labels(config: NodeConfig) -> dict[str, str]:
    return {} if config.uses_bridge else {LABEL: config.cni_plugin}


def awaits_network(node: Node) -> bool:
    return LABEL in node.labels and not node.ready and node.ready_message.startswith(_ONLY_THE_NETWORK)


def awaits_user(node: Node) -> bool:
    """Whether the node waits for a pod network that the user must install."""
    return awaits_network(node) and node.labels[LABEL] == "none"


def notice(nodes: Iterable[Node]) -> str:
    """A message that names the nodes which wait for the user's pod network, or an empty string."""
    if not (waiting := sorted(node.name for node in nodes if awaits_user(node))):
        return ""
    verb = "waits" if len(waiting) == 1 else "wait"
    return f"{', '.join(waiting)} {verb} for a pod network, since `cni` is none; install yours"


def require_same(name: str, flashed: str, wanted: str) -> None:
    if flashed != wanted:
        raise Failure(
            f"cluster.cni is {wanted}, and {name} was flashed for {flashed}; set it back. Nodes with different pod "
            "networks cannot reach each other's pods, so a change needs a new cluster: run `pulumi destroy`, raise "
            "every device's `generation`, start each board into its installer, and run `pulumi up`, which erases them"
        )
