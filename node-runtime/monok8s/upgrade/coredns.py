"""Spreads CoreDNS over two nodes at the end of a rollout, whose last drain may have left all its pods on one."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence

from monok8s.kube.api import Api, ApiFailure, Object
from monok8s.kube.rules import essential
from monok8s.model.nodes import Node, is_ready

log = logging.getLogger(__name__)
MESSAGE = "moving a pod of CoreDNS to another node"
# The scheduler only prefers another node, and may find none that fits.
_TRIES = 3
_START_TIME = 120


class DnsSpread:
    """Evicts a CoreDNS pod while all are on one node. Each rollout has its own instance."""

    def __init__(self, api: Api) -> None:
        self._api, self._tries, self._deadline = api, 0, 0.0

    @property
    def is_moving(self) -> bool:
        return time.monotonic() < self._deadline

    def step(self, coredns: Iterable[Object], nodes: Sequence[Node], before_writing: Callable[[], None]) -> bool:
        """Evicts one pod if needed. Returns whether there is more to wait for."""
        group = next(filter(None, map(essential.of_coredns, coredns)), None)
        usable = [node for node in nodes if node.ready and not node.cordoned]
        # The new pod could land on an external worker, which may not have its image.
        if not group or len(usable) < 2 or any(node.external_stack for node in nodes):
            return False
        pods = essential.live(self._api.pods(group.namespace, group.selector.text))
        if len(pods) < group.replicas or not all(map(is_ready, pods)):
            return self.is_moving
        if len({pod["spec"]["nodeName"] for pod in pods}) > 1 or self._tries == _TRIES:
            return False
        before_writing()
        self._tries, self._deadline = self._tries + 1, time.monotonic() + _START_TIME
        try:
            self._api.evict(group.namespace, pods[0]["metadata"]["name"])
        except ApiFailure as failure:
            if not failure.code:
                raise
            log.warning("CoreDNS stays on one node: %s", failure)
        return True
