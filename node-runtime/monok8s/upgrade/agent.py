"""The node agent: runs the step that the controller requested on its host, and reports the host's state."""

import logging
import threading
import time
from datetime import UTC, datetime

from msgspec.structs import replace

from monok8s.base.errors import Failure, Unreachable
from monok8s.cluster.routes import TableReader
from monok8s.kube import loop
from monok8s.kube.api import Api, ApiFailure, as_progress
from monok8s.kube.informer import Informer
from monok8s.model import conditions
from monok8s.model.resources import Progress, ProgressSpec, Step
from monok8s.system.rules.network import Routes
from monok8s.upgrade.exclusion import ActiveNamespace
from monok8s.upgrade.hostlink import HostLink
from monok8s.upgrade.publisher import Publisher
from monok8s.upgrade.rules import reporting
from monok8s.upgrade.rules.journal import UpgradeRequest
from monok8s.upgrade.rules.reporting import Task, TaskFailure

log = logging.getLogger(__name__)
_HEARTBEAT = 5
_RETRY_PAUSE = 5
_SHUTDOWN_TIME = 60


class Agent:
    def __init__(self, api: Api, node: str, host: HostLink) -> None:
        self._api, self._node, self._host = api, node, host
        self._active, self._publisher = ActiveNamespace(api, "agent"), Publisher(api, node, host)
        self.changed, self.is_awaited = threading.Event(), True
        self._own = Informer(api, api.progresses, as_progress, self.changed, only=node)
        self._table = TableReader(api, node, self.changed)
        self._watches_host = host.notify(self.changed)
        self._is_working = False
        self._last_failure = TaskFailure()
        self._last_task: tuple[Task, UpgradeRequest] | None = None
        self._routes: Routes | None = None
        self._heartbeat_due = self._heartbeat_pause = self._arm_due = 0.0

    def _run_task(self, task: Task, spec: ProgressSpec) -> None:
        request = UpgradeRequest(
            release=spec.path[0] if spec.path else "",
            bundle_url=spec.bundle_url,
            attempt=spec.attempt,
            flash_profile=spec.flash_profile,
            keep_images=spec.keep_images,
        )
        log.info("%s %s", task, request.release)
        try:
            self._host.do(task, request)
        except Failure as failure:
            log.warning("%s", failure)
            final = not isinstance(failure, Unreachable) and task in (Task.STAGE, Task.ARM)
            self._last_failure = TaskFailure(attempt=spec.attempt, text=str(failure), final=final)
            time.sleep(_RETRY_PAUSE)
        else:
            self._last_failure = TaskFailure()
            # The node is going down; should it not, it is asked again.
            self._arm_due = time.monotonic() + _SHUTDOWN_TIME if task is Task.ARM else 0
        finally:
            self._is_working = False
        # A task that changes nothing would otherwise be started again without a pause.
        if self._last_task != (task, request):
            self.changed.set()
        self._last_task = (task, request)

    def _route_to_other_pods(self) -> None:
        if (routes := self._table.routes()) != self._routes:
            self._active.require()
            self._host.set_routes(routes)
        self._routes = routes

    def _report_and_act(self, progress: Progress, *, asked: bool) -> None:
        # Read these before the host, or a task that has just ended would be started again.
        idle, last_failure = not self._is_working, self._last_failure
        host, now = self._host.read(), datetime.now(UTC)
        status = reporting.report(progress, host, last_failure, now)
        if status != progress.status or (asked and time.monotonic() > self._heartbeat_due):
            self._active.require()
            stamped = replace(status, last_updated_at=conditions.stamp(now))
            self._own.wrote(self._api.set_progress_status(self._node, stamped))
            # A report conflicts with a controller write that a slow webhook delays, so heartbeats back off.
            longer = min(2 * self._heartbeat_pause, progress.spec.heartbeat) if status == progress.status else 0
            self._heartbeat_pause = max(_HEARTBEAT, longer)
            self._heartbeat_due = time.monotonic() + self._heartbeat_pause
            # Waiting for our own write also delivers any missed update, or shows that the watch is dead.
            if (latest := self._own.read().get(self._node)) is None or latest.spec != progress.spec:
                self.changed.set()
                return
        task = reporting.next_task(progress.spec, host, last_failure)
        if idle and task and (task is not Task.ARM or time.monotonic() > self._arm_due):
            # A replaced agent would otherwise disarm the trial that its successor has armed.
            self._active.require()
            self._is_working = True
            threading.Thread(target=self._run_task, args=(task, progress.spec), daemon=True).start()

    def turn(self) -> float:
        """Reports and acts once. Returns the seconds until the next pass."""
        try:
            progress = self._own.read().get(self._node)
            self._host.note_api_reached()
            step = progress.spec.step if progress else Step.IDLE
            self.is_awaited = asked = step not in (Step.IDLE, Step.HALT)
            if progress:
                self._report_and_act(progress, asked=asked)
            self._publisher.publish(self._active.require)
            # A boot restores the saved routes, so a rebooted node need not wait for them.
            if step != Step.BOOT:
                self._route_to_other_pods()
        except ApiFailure:
            # A write may have arrived all the same.
            self._own.drop()
            raise
        polls = self._table.is_polling or not self._watches_host
        return loop.pause(loop.BUSY if asked else loop.IDLE if polls else loop.QUIET, [self._own])

    def close(self) -> None:
        self._own.drop()
        self._table.close()
