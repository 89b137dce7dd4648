"""What the preview says of the disruption budgets that a cluster of one Node cannot keep."""

from monok8s.kube.api import NODES, Api, Listing
from monok8s.model import names
from monok8s.model.nodes import Node

_BUDGETS = Listing("/apis/policy/v1/poddisruptionbudgets")


def _blocking(api: Api) -> list[str]:
    """Those that cover a pod, and allow no disruption."""
    found = (item for page in api.pages(_BUDGETS) for item in page["items"] or ())
    return sorted(
        f"{budget['metadata']['namespace']}/{budget['metadata']['name']}"
        for budget in found
        if (status := budget.get("status", {})).get("expectedPods") and not status.get("disruptionsAllowed")
    )


def _drains_itself(api: Api, node: Node) -> bool:
    """The controller is the running release's. That of 3631a2f, the one without this annotation, drains a lone Node."""
    annotations = (api.get(NODES, node.name) or {}).get("metadata", {}).get("annotations", {})
    return bool(annotations.get(names.AUTHENTICATES_ANNOTATION) != str(node.release))


def warning(api: Api, node: Node) -> str:
    """For an upgrade of the only Node. Empty if no budget is in its way."""
    if not (blocking := _blocking(api)):
        return ""
    cause = f"{node.name} is the only Node, and these budgets allow no disruption: {', '.join(blocking)}."
    if _drains_itself(api, node):
        return (
            f"{cause} The release that it runs drains it all the same, so the upgrade will halt at them. "
            "Relax or delete them for this upgrade; later ones do not drain it"
        )
    return f"{cause} It is not drained, so their pods stop for the reboot all the same, each with its grace period"
