"""What the preview says of the disruption budgets that are in an upgrade's way."""

from collections.abc import Collection, Iterator

import msgspec

from monok8s.kube.api import BUDGETS, Api, Object
from monok8s.kube.informer import key_of
from monok8s.model.nodes import Node, is_ready, must_leave
from monok8s.model.policy import Selector


def _blocking(api: Api) -> list[Object]:
    """Those that cover a pod, and allow no disruption."""
    return [
        budget
        for budget in sorted(api.items(BUDGETS), key=key_of)
        if (status := budget.get("status", {})).get("expectedPods") and not status.get("disruptionsAllowed")
    ]


def of_lone_node(api: Api, node: Node) -> str:
    """For an upgrade of the only Node. Empty if no budget is in its way."""
    if not (blocking := _blocking(api)):
        return ""
    cause = f"{node.name} is the only Node, and these budgets allow no disruption: {', '.join(map(key_of, blocking))}."
    # The controller is that of the running release.
    if node.is_legacy:
        return (
            f"{cause} The release that it runs drains it all the same, so the upgrade will halt at them. "
            "Relax or delete them for this upgrade; later ones do not drain it"
        )
    return f"{cause} It is not drained, so their pods stop for the reboot all the same, each with its grace period"


def _is_protected(pod: Object, budget: Object) -> bool:
    """Whether the API refuses the pod's eviction while the budget allows no disruption."""
    if pod["status"].get("phase") == "Pending" or "deletionTimestamp" in pod["metadata"]:
        return False
    if is_ready(pod):
        return True
    healthy, desired = (budget["status"].get(key, 0) for key in ("currentHealthy", "desiredHealthy"))
    return budget["spec"].get("unhealthyPodEvictionPolicy") != "AlwaysAllow" and not healthy >= desired > 0


def of_drains(api: Api, drained: Collection[str], ignored: Collection[str] = ()) -> Iterator[str]:
    """A warning for each budget at which the drain of one of these nodes would halt."""
    for budget in (budget for budget in _blocking(api) if key_of(budget) not in ignored):
        status, selector = budget["status"], msgspec.convert(budget["spec"]["selector"], Selector)
        pods = api.pods(budget["metadata"]["namespace"], selector.text)
        held = {pod["spec"].get("nodeName") for pod in pods if must_leave(pod) and _is_protected(pod, budget)}
        if nodes := sorted(held.intersection(drained)):
            desired, expected = status.get("desiredHealthy", 0), status["expectedPods"]
            cause = (
                f"it needs all {expected} of its pods. Add a replica, or relax the budget"
                if desired >= expected
                else f"it needs {desired} ready pods, and has {status.get('currentHealthy', 0)}. Repair the others"
            )
            yield f"the disruption budget {key_of(budget)} would halt the drain of {', '.join(nodes)}: {cause}"
