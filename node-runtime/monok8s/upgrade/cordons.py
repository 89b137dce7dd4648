"""Cordons, uncordons and untaints Nodes. Each write follows from the current step, so no cordon is left behind."""

import logging
from collections.abc import Callable, Mapping, Set
from datetime import datetime
from functools import partial

from monok8s.kube.api import Api, ApiFailure, Object
from monok8s.kube.informer import Informer
from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s.model.resources import Progress
from monok8s.upgrade.rules import node_upgrade
from monok8s.upgrade.rules.state import Refusal

log = logging.getLogger(__name__)


class Cordons:
    """Keeps Nodes in step. A refused write, as by an admission webhook, is retried and blocks nothing else."""

    def __init__(self, api: Api, nodes: Informer[Node], before_writing: Callable[[], None]) -> None:
        self._api, self._nodes, self._before_writing = api, nodes, before_writing
        # By node and action.
        self._refusals: dict[tuple[str, str], Refusal] = {}

    @property
    def has_refusals(self) -> bool:
        return bool(self._refusals)

    def refused(self, action: str) -> dict[str, Refusal]:
        """The refusals of `cordon` or of `uncordon`, by node."""
        return {name: refusal for (name, refused), refusal in self._refusals.items() if refused == action}

    def _due(self, node: Node, progress: Progress | None, *, alone: bool) -> dict[str, Callable[[], Object | None]]:
        """The writes that this node needs now, by action."""
        due: dict[str, Callable[[], Object | None]] = {}
        upgrading = node_upgrade.wants_cordon(progress)
        if not (upgrading or node.marked):
            return due
        wanted = upgrading and not alone
        if wanted and not node.cordoned:
            due["cordon"] = partial(self._api.set_cordon, node.name, cordoned=True)
        if node.cordoned_by_us and not wanted:
            due["uncordon"] = partial(self._api.set_cordon, node.name, cordoned=False)
        # `monok8s shutdown` cannot wait for the node to come back.
        if node.drained_in_boot not in ("", node.boot_id) and node.ready and not upgrading:
            due["end the drain of"] = partial(self._api.end_drain, node.name)
        # A kubelet may not change its own taints.
        if node.bootstrap_tainted and node.release:
            due["untaint"] = partial(self._api.remove_taint, node.name, names.BOOTSTRAP_TAINT)
        return due

    def reconcile(self, progress: Mapping[str, Progress], now: datetime, resting: Set[str]) -> None:
        nodes, refusals = self._nodes.read(), {}
        for name in sorted(nodes.keys() - resting):
            for action, write in self._due(nodes[name], progress.get(name), alone=len(nodes) == 1).items():
                self._before_writing()
                try:
                    self._nodes.wrote(write())
                except ApiFailure as failure:
                    if not failure.is_refusal:
                        raise
                    if not (earlier := self._refusals.get((name, action))):
                        log.warning("could not %s %s: %s", action, name, failure)
                    refusals[name, action] = Refusal(str(failure), earlier.since if earlier else now)
        self._refusals = refusals
