"""Evicts the pods of a node."""

import threading
import time
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property, partial
from http import HTTPStatus

import msgspec

from monok8s.base.errors import Failure
from monok8s.base.retry import wait
from monok8s.kube.api import BUDGETS, COREDNS, WEBHOOKS, Api, ApiFailure, Listing, Object, pods_of
from monok8s.kube.informer import Informer, key_of
from monok8s.kube.rules import essential
from monok8s.kube.rules.essential import Group, Verdict
from monok8s.model.nodes import must_leave, was_recreated
from monok8s.model.policy import Selector
from monok8s.model.workloads import PART_OF

_ENDING = "it is still ending"
_ASK_EVERY = 0.5
_DRAIN_TIME = 300
# A slow admission webhook delays each eviction, and the delays must not add up to the drain's deadline.
_AT_ONCE = 16


def _uid(pod: Object) -> str:
    return str(pod["metadata"]["uid"])


def _is_ours(pod: Object, namespace: str) -> bool:
    """By its label too, since a user's pods may share the namespace."""
    return (pod["metadata"]["namespace"], pod["metadata"].get("labels", {}).get(PART_OF)) == (namespace, "monok8s")


def _leaving(api: Api, pods: Iterable[Object], began: datetime) -> list[Object]:
    return [
        pod for pod in pods if must_leave(pod) and not was_recreated(pod, began) and not _is_ours(pod, api.namespace)
    ]


@contextmanager
def _if_allowed() -> Iterator[None]:
    """The role may be that of 3631a2f, or that of an external worker in someone else's cluster."""
    try:
        yield
    except ApiFailure as failure:
        if failure.code != HTTPStatus.FORBIDDEN:
            raise


def _essential_groups(api: Api) -> list[Group]:
    groups: list[Group] = []
    with _if_allowed():
        groups += filter(None, map(essential.of_coredns, api.items(COREDNS)))
    with _if_allowed():
        for name, service in essential.node_webhooks(found for listing in WEBHOOKS for found in api.items(listing)):
            found = api.get(Listing(f"/api/v1/namespaces/{service['namespace']}/services"), service["name"])
            if labels := found and found["spec"].get("selector"):
                groups.append(Group(f"the webhook {name}", service["namespace"], Selector(match_labels=labels)))
    return groups


def _is_unprotected(pod: Object, budgets: Iterable[Object], ignored: Collection[str]) -> bool:
    """Whether budgets cover the pod, and each of them is one to ignore."""
    covering = [
        key_of(budget) in ignored
        for budget in budgets
        if budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
        and (selector := budget["spec"].get("selector")) is not None
        and msgspec.convert(selector, Selector).matches(pod["metadata"].get("labels", {}))
    ]
    return bool(covering) and all(covering)


def _evict(api: Api, pod: Object, group: Group | None, *, returns: bool, unprotected: Collection[str]) -> str | None:
    """What holds it. None if it is gone, or stays through the reboot."""
    try:
        if "deletionTimestamp" in pod["metadata"]:
            return _ENDING
        if group:
            verdict = essential.verdict(pod, group, api.pods(group.namespace, group.selector.text))
            if verdict is Verdict.WAIT:
                return f"no other pod of {group.title} is ready"
            if verdict is Verdict.STAY and returns:
                return None
        if _uid(pod) in unprotected:
            api.delete(Listing(f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods"), pod["metadata"]["name"])
        else:
            api.evict(pod["metadata"]["namespace"], pod["metadata"]["name"])
    except ApiFailure as failure:
        return None if failure.code == HTTPStatus.NOT_FOUND else str(failure)
    return _ENDING


class Drain:
    """Evicts from a watch of one node's pods. Make it once the node is cordoned, and drop its mirror afterwards.

    An essential pod with nowhere to go stays only on a node that `returns` at once, as from a reboot.
    """

    def __init__(self, api: Api, node: str, changed: threading.Event, *, returns: bool = True) -> None:
        self._api, self._returns = api, returns
        self.mirror = Informer(api, pods_of(node), dict, changed, key=key_of)
        # By uid: the last answer, and when to ask the pod again.
        self._causes: dict[str, str | None] = {}
        self._due: dict[str, float] = {}

    @cached_property
    def _groups(self) -> list[Group]:
        return _essential_groups(self._api)

    def _evict_all(self, pods: Iterable[Object], ignored: Collection[str]) -> dict[str, str | None]:
        """Essential pods go one after the other, so that each verdict sees the eviction before it."""
        grouped = [(pod, next((group for group in self._groups if group.has(pod)), None)) for pod in pods]
        budgets: list[Object] = []
        with _if_allowed():
            budgets += self._api.items(BUDGETS) if ignored and grouped else ()
        unprotected = {_uid(pod) for pod, _ in grouped if _is_unprotected(pod, budgets, ignored)}
        evict = partial(_evict, self._api, returns=self._returns, unprotected=unprotected)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            asked = {_uid(pod): pool.submit(evict, pod, None) for pod, group in grouped if not group}
            causes = {_uid(pod): evict(pod, group) for pod, group in grouped if group}
        return causes | {uid: answer.result() for uid, answer in asked.items()}

    def staying(self, began: datetime, ignored_budgets: Collection[str] = ()) -> list[str]:
        """Asks the pods to leave. Returns those that are still there, each with what holds it."""
        pods, now = _leaving(self._api, self.mirror.read().values(), began), time.monotonic()
        answers = self._evict_all((pod for pod in pods if now >= self._due.get(_uid(pod), 0)), ignored_budgets)
        self._causes |= answers
        # A pod that may stay is judged again at once, since the reboot follows.
        self._due |= {uid: time.monotonic() + _ASK_EVERY for uid, cause in answers.items() if cause}
        return sorted(f"pod {key_of(pod)}: {cause}" for pod in pods if (cause := self._causes[_uid(pod)]))


def until_empty(api: Api, node: str, *, returns: bool = False) -> None:
    """Drains a cordoned node, and waits for the end."""
    drain, began = Drain(api, node, threading.Event(), returns=returns), datetime.now(UTC)
    try:
        wait(lambda: "; ".join(drain.staying(began)), _DRAIN_TIME, interval=2)
    except Failure as failure:
        raise Failure(f"the drain of {node} {failure}. Free or delete those pods") from None
    finally:
        drain.mirror.drop()
