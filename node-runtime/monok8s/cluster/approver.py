"""Approves the serving certificates that kubelets ask for with `serverTLSBootstrap`. Kubernetes itself never does."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus

from monok8s.cluster.rules import serving
from monok8s.kube.api import SERVING_REQUESTS, Api, ApiFailure, Object
from monok8s.kube.informer import Informer
from monok8s.model.nodes import Node

log = logging.getLogger(__name__)
_REFUSED_FOR = 60.0


class Approver:
    """Approves a node's request for its own names. Any other stays pending for a person or another approver."""

    def __init__(self, api: Api, changed: threading.Event) -> None:
        self._api = api
        self.mirror: Informer[Object] = Informer(api, SERVING_REQUESTS, dict, changed)
        self._objections: dict[str, str] = {}
        self._refused_until, self._last_warning = 0.0, ""

    def _review(self, nodes: Mapping[str, Node], before_writing: Callable[[], None]) -> None:
        pending = {name: found for name, found in self.mirror.read().items() if serving.is_pending(found)}
        objections = {}
        for name, request in pending.items():
            if objection := serving.objection(request["spec"], nodes, self._api.server_names):
                if objection != self._objections.get(name):
                    log.info("the CertificateSigningRequest %s stays pending: %s", name, objection)
                objections[name] = objection
            else:
                before_writing()
                self.mirror.wrote(self._api.approve(request, "OwnAddresses", "monok8s: a node asks for its own names"))
                log.info("approved a serving certificate for %s", request["spec"]["username"])
        self._objections = objections

    def reconcile(self, nodes: Mapping[str, Node], before_writing: Callable[[], None]) -> None:
        """Reviews the pending requests. A refusal is only logged, since a rollout must go on under an older role."""
        if time.monotonic() < self._refused_until:
            return
        try:
            self._review(nodes, before_writing)
        except ApiFailure as failure:
            self.mirror.drop()
            if failure.code in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return
            if not failure.is_refusal:
                raise
            if str(failure) != self._last_warning:
                log.warning("no serving certificate is approved: %s; see `ctl create controller`", failure)
            self._refused_until, self._last_warning = time.monotonic() + _REFUSED_FOR, str(failure)
