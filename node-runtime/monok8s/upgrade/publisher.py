"""Publishes the host's configuration and the progress of `ctl init` as a MonoKSConfig named after the node."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from monok8s.base.errors import Failure
from monok8s.kube.api import Api, ApiUnavailable, Object
from monok8s.model import crds, names, workloads
from monok8s.model.initreport import InitReport
from monok8s.model.resources import ConfigStatus
from monok8s.upgrade.exclusion import InactiveNamespace
from monok8s.upgrade.hostlink import HostLink
from monok8s.upgrade.rules import reporting

log = logging.getLogger(__name__)
_REFRESH_EVERY = 60
_MANAGER = "monok8s-agent"


class Publisher:
    def __init__(self, api: Api, node: str, host: HostLink) -> None:
        self._api, self._node, self._host = api, node, host
        self._tried: InitReport | None = None
        self._due, self._last_warning = 0.0, ""
        # What was last written, and what the API kept of it: an older CRD drops the fields that it does not know.
        self._last_write: tuple[Object, Object] | None = None

    def _create(self, spec: Object) -> Object:
        metadata: Object = {"name": self._node, "labels": workloads.labels("config", _MANAGER)}
        if uid := self._api.node_uid(self._node):
            metadata["ownerReferences"] = [{"apiVersion": "v1", "kind": "Node", "name": self._node, "uid": uid}]
        kind = {"apiVersion": names.API_VERSION, "kind": crds.CONFIG[0]}
        return self._api.create(kind | {"metadata": metadata, "spec": spec})

    def _write(self, report: InitReport) -> None:
        spec = msgspec.json.decode(msgspec.json.encode(report.config.without_secrets()))
        found = self._api.node_config(self._node)
        # A user's own object of that name keeps its spec.
        ours = not found or found["metadata"].get("labels", {}).get(workloads.MANAGED_BY) == _MANAGER
        if not found:
            found = self._create(spec)
        elif ours and found["spec"] != spec and (spec, found["spec"]) != self._last_write:
            found = self._api.replace_node_config(found | {"spec": spec})
        self._last_write = (spec, found["spec"])
        earlier = msgspec.convert(found.get("status", {}), ConfigStatus)
        generation = found["metadata"]["generation"] if ours else 0
        if (status := reporting.config_status(report, earlier, generation, datetime.now(UTC))) != earlier:
            self._api.set_node_config_status(self._node, status)

    def publish(self, before_writing: Callable[[], None]) -> None:
        """Updates the MonoKSConfig. A failure is only logged, since it must not stop an upgrade."""
        try:
            report = self._host.init_report()
            if report and (report != self._tried or time.monotonic() > self._due):
                self._tried, self._due = report, time.monotonic() + _REFRESH_EVERY
                before_writing()
                self._write(report)
                self._last_warning = ""
        except InactiveNamespace:
            self._due = 0
            raise
        except ApiUnavailable:
            self._due = 0
        except (Failure, OSError, msgspec.ValidationError) as failure:
            if str(failure) != self._last_warning:
                fix = "apply this release's `ctl create crds` and `ctl create agent`"
                log.warning("the MonoKSConfig %s is not up to date: %s; %s", self._node, failure, fix)
            self._last_warning = str(failure)
