"""Keeps the agents or controllers of two namespaces from working on the same nodes."""

import time
from http import HTTPStatus

from monok8s.base.errors import Failure
from monok8s.kube.api import Api, ApiFailure

_CHECK_EVERY = 4
_BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"


class InactiveNamespace(Failure):
    pass


class ActiveNamespace:
    """Only the namespace that the component's one ClusterRoleBinding names may act."""

    def __init__(self, api: Api, component: str) -> None:
        self._api, self._component = api, component
        self._due = 0.0

    def _is_named(self) -> bool | None:
        """Whether the binding names our namespace. None if it is missing or cannot be read."""
        try:
            binding = self._api.read(f"{_BINDINGS}/monok8s-{self._component}")
        except ApiFailure as failure:
            if failure.code not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
            return None
        return any(subject.get("namespace") == self._api.namespace for subject in binding.get("subjects", []))

    def _may_list_nodes(self) -> bool:
        try:
            self._api.read("/api/v1/nodes", limit="1")
        except ApiFailure as failure:
            if failure.code != HTTPStatus.FORBIDDEN:
                raise
            return False
        return True

    def require(self) -> None:
        """Raises unless this is the active namespace."""
        if time.monotonic() < self._due:
            return
        named = self._is_named()
        # A controller that runs from a kubeconfig may have no binding, or no right to read it.
        if not (self._may_list_nodes() if named is None else named):
            component, namespace = self._component, self._api.namespace
            raise InactiveNamespace(
                f"this {component} does nothing, since the ClusterRoleBinding monok8s-{component} does not name"
                f" {namespace} and a cluster has one {component}; delete this one's workload, or activate it with"
                f" `ctl create {component} -n {namespace} | kubectl apply -f -`"
            )
        self._due = time.monotonic() + _CHECK_EVERY
