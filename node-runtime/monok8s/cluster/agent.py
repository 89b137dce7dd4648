"""Carries the controller's word to its own host, and the host's state back."""

import logging
import threading
import time
from pathlib import Path

from monok8s.cluster import loop
from monok8s.cluster.api import Api
from monok8s.host import files, paths
from monok8s.host.process import run
from monok8s.model import documents, reporting
from monok8s.model.errors import Failure
from monok8s.model.journal import HopRequest, Journal
from monok8s.model.layout import Slot
from monok8s.model.membership import Membership
from monok8s.model.network import Routes
from monok8s.model.release import ReleaseInfo
from monok8s.model.resources import ProgressSpec, Step
from monok8s.model.workloads import AGENT_VIEW

log = logging.getLogger(__name__)
_ROUTES_EVERY = 3
_RETRY_PAUSE = 5
_TASK_TIME = 6 * 3600


def _view(path: Path) -> Path:
    return AGENT_VIEW / path.relative_to("/")


def _on_host(*arguments: str, document: documents.Document) -> None:
    """The host's own `ctl` does the work, so that it is always of the release that is running."""
    enter = ("nsenter", "--target=1", "--mount", "--uts", "--ipc", "--net", "--root", "--wd")
    run(*enter, "/usr/local/bin/ctl", *arguments, stdin=documents.encode(document), timeout=_TASK_TIME)


def _host() -> reporting.Host:
    release = files.load(_view(paths.RELEASE), ReleaseInfo)
    if not release:
        raise Failure("the agent's node is not a monok8s node; take its node-control label off")
    membership = files.load(_view(paths.MEMBERSHIP), Membership)
    return reporting.Host(
        release=release.id,
        slot=Slot(_view(paths.SLOT).read_text().strip()),
        bootstrapped=_view(paths.BOOTSTRAPPED).exists(),
        journal=files.load(_view(paths.JOURNAL), Journal),
        addons_release=membership.addons_release if membership else "",
    )


class Agent:
    def __init__(self, api: Api, node: str) -> None:
        self._api, self._node = api, node
        self._worker = threading.Thread()
        self._last_error = ""
        self._routes: Routes | None = None
        self._routes_due = 0.0

    def _work(self, task: reporting.Task, spec: ProgressSpec) -> None:
        request = HopRequest(
            release=spec.path[0] if spec.path else "", bundle_url=spec.bundle_url, attempt=spec.attempt
        )
        log.info("%s %s", task, request.release)
        try:
            _on_host("hop", task, document=request)
        except Failure as failure:
            log.warning("%s", failure)
            self._last_error = str(failure).rpartition("ctl: ")[2][-500:]
            time.sleep(_RETRY_PAUSE)
        else:
            self._last_error = ""
            if task is reporting.Task.ARM:
                # The node is going down; should it not, the next turn asks again.
                time.sleep(60)

    def _route_to_other_pods(self) -> None:
        if time.monotonic() < self._routes_due:
            return
        others = [node for node in self._api.nodes() if node.name != self._node and node.pod_range and node.address]
        routes = Routes(via={node.pod_range: node.address for node in others})
        self._routes_due = time.monotonic() + _ROUTES_EVERY
        if routes != self._routes:
            _on_host("routes", document=routes)
            self._routes = routes

    def turn(self) -> float:
        progress = self._api.progress(self._node)
        _view(paths.AGENT_SEEN).touch()
        if progress:
            # Asked before the host is read, or a task that has just ended would be started again.
            idle = not self._worker.is_alive()
            host = _host()
            status = reporting.report(progress.spec, host, self._last_error)
            if status != progress.status:
                self._api.set_progress_status(self._node, status)
            if idle and (task := reporting.next_task(progress.spec, host)):
                self._worker = threading.Thread(target=self._work, args=(task, progress.spec), daemon=True)
                self._worker.start()
        self._route_to_other_pods()
        return loop.BUSY if progress and progress.spec.step not in (Step.IDLE, Step.HALT) else loop.IDLE
