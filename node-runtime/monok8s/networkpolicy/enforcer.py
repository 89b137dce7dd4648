"""The part of the agent that keeps its node's table in step with the cluster's NetworkPolicies."""

import logging
import math
import threading
import time
from http import HTTPStatus
from typing import Any

from monok8s.base.errors import Failure
from monok8s.cluster import routes
from monok8s.kube import loop
from monok8s.kube.api import NAMESPACES, NETWORK_POLICIES, PODS, Api, ApiFailure, Object
from monok8s.kube.informer import Informer, key_of
from monok8s.model import names
from monok8s.networkpolicy.host import Host
from monok8s.networkpolicy.rules import ruleset
from monok8s.networkpolicy.rules.policies import Cluster, Pod, PodId, Policy

log = logging.getLogger(__name__)
_CHECK_EVERY = 15.0


def _labels(found: Object) -> dict[str, str]:
    return dict(found["metadata"].get("labels", {}))


class Enforcer:
    """It watches pods and namespaces only while there is a policy."""

    def __init__(self, api: Api, node: str, host: Host) -> None:
        self._node, self._host = node, host
        self.changed, self.is_awaited = threading.Event(), True
        self._switch = Informer(api, api.config_maps, routes.enforcing, self.changed, only=names.ROUTE_TABLE)
        self._policies = Informer(api, NETWORK_POLICIES, Policy.of, self.changed, key=key_of)
        self._pods = Informer(api, PODS, Pod.of, self.changed, key=key_of)
        self._namespaces = Informer(api, NAMESPACES, _labels, self.changed)
        self._cluster: Cluster | None = None
        self._inputs: tuple[Cluster, dict[str, PodId | None]] | None = None
        self._loaded, self._check_due, self._pause, self._is_watching_host = "", 0.0, math.inf, False

    def _read(self) -> Cluster:
        nodes = self._switch.read().get(names.ROUTE_TABLE)
        policies = {} if nodes is None else self._policies.read()
        mirrors: list[Informer[Any]] = [self._switch, self._policies, self._pods, self._namespaces]
        used = 1 if nodes is None else 4 if policies else 2
        for mirror in mirrors[used:]:
            mirror.drop()
        cluster = Cluster()
        if policies:
            pods = [pod for pod in self._pods.read().values() if pod]
            cluster = Cluster(list(policies.values()), pods, self._namespaces.read(), nodes or ())
        self._pause = loop.pause(_CHECK_EVERY, mirrors[:used])
        return cluster

    def _refresh(self) -> None:
        try:
            self._cluster = self._read()
        except ApiFailure as failure:
            # A refusal opens nothing that was closed by a policy: a starting API server refuses everyone.
            if failure.code != HTTPStatus.FORBIDDEN or self._host.had_policies():
                raise
            self._cluster = Cluster()
            raise Failure(
                f"NetworkPolicy is not enforced: {failure}; apply this release's `ctl create agent`"
            ) from None

    def _enforce(self, cluster: Cluster) -> None:
        if cluster.policies and not self._is_watching_host:
            self._host.notify(self.changed)
            self._is_watching_host = True
        if cluster.policies and time.monotonic() > self._check_due:
            self._check_due = time.monotonic() + _CHECK_EVERY
            if self._loaded not in ("", ruleset.OPEN) and not self._host.has_table():
                log.warning("the table %s was deleted, and is made again", ruleset.TABLE)
                self._inputs, self._loaded = None, ""
        if (inputs := (cluster, self._host.attached() if cluster.policies else {})) != self._inputs:
            if (text := ruleset.render(cluster, self._node, inputs[1])) != self._loaded:
                self._host.load(text)
            self._inputs, self._loaded, self.is_awaited = inputs, text, False

    def turn(self) -> float:
        """Returns the seconds until the next pass. While the API is away, what it last said stays in force."""
        try:
            self._refresh()
        finally:
            try:
                if self._cluster is not None:
                    self._enforce(self._cluster)
            except OSError as error:
                raise Failure(f"cannot enforce NetworkPolicy: {error}") from None
        return self._pause

    def close(self) -> None:
        for mirror in (self._switch, self._policies, self._pods, self._namespaces):
            mirror.drop()
