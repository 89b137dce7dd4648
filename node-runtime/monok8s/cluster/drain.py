import threading
import time
from collections.abc import Iterable, Iterator
from datetime import datetime

from monok8s.cluster.api import Api, ApiFailure, Object, pods_of
from monok8s.cluster.mirror import Mirror, key_of
from monok8s.model.nodes import came_back, must_leave
from monok8s.model.workloads import PART_OF

_ENDING = "it is still ending"
_ASK_EVERY = 0.5


def _is_ours(pod: Object, namespace: str) -> bool:
    """By its label too, since a user's pods may share the namespace."""
    return (pod["metadata"]["namespace"], pod["metadata"].get("labels", {}).get(PART_OF)) == (namespace, "monok8s")


def _leaving(api: Api, pods: Iterable[Object], began: datetime) -> Iterator[Object]:
    return (pod for pod in pods if must_leave(pod) and not came_back(pod, began) and not _is_ours(pod, api.namespace))


def _evict(api: Api, pod: Object) -> str | None:
    """What holds it. None if it is gone."""
    try:
        if "deletionTimestamp" not in pod["metadata"]:
            api.evict(pod["metadata"]["namespace"], pod["metadata"]["name"])
    except ApiFailure as failure:
        return None if failure.code == 404 else str(failure)
    return _ENDING


def evict_from(api: Api, node: str, began: datetime) -> list[str]:
    """Asks each pod to leave once. Returns those that are still there, each with what holds it."""
    causes = {key_of(pod): _evict(api, pod) for pod in _leaving(api, api.pods_on(node), began)}
    return [f"pod {name}: {cause}" for name, cause in causes.items() if cause]


class Drain:
    """As `evict_from`, from a watch of one node's pods. Make it once the node is cordoned."""

    def __init__(self, api: Api, node: str, changed: threading.Event) -> None:
        self._api, self.mirror = api, Mirror(api, pods_of(node), dict, changed, key=key_of)
        # By uid: when to ask the pod again, and the last answer.
        self._asked: dict[str, tuple[float, str | None]] = {}

    def _cause(self, pod: Object) -> str | None:
        uid = pod["metadata"]["uid"]
        if "deletionTimestamp" in pod["metadata"]:
            return _ENDING
        if time.monotonic() >= self._asked.get(uid, (0, None))[0]:
            self._asked[uid] = (time.monotonic() + _ASK_EVERY, _evict(self._api, pod))
        return self._asked[uid][1]

    def staying(self, began: datetime) -> list[str]:
        causes = {key_of(pod): self._cause(pod) for pod in _leaving(self._api, self.mirror.read().values(), began)}
        return [f"pod {name}: {cause}" for name, cause in sorted(causes.items()) if cause]
