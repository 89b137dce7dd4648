"""Lets the agent, from its pod, read its host's state and run `ctl` there."""

import logging
import os
import threading
import time
from pathlib import Path
from typing import Protocol

from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.process import CommandFailure, run
from monok8s.cluster.rules.membership import Membership
from monok8s.etcd import client as etcd
from monok8s.model.initreport import InitReport
from monok8s.model.release import ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.model.workloads import AGENT_VIEW
from monok8s.system import inotify
from monok8s.system.rules.network import Routes
from monok8s.upgrade.rules.journal import Journal, UpgradeRequest
from monok8s.upgrade.rules.reporting import Host, Task

log = logging.getLogger(__name__)
_TASK_TIME = 48 * 3600
_LEADER_EVERY = 15
_ON_HOST = ("nsenter", "--target=1", "--mount", "--uts", "--ipc", "--net", "--root", "--wd")
HOSTS_CTL, HOSTS_NFT = (*_ON_HOST, "/usr/local/bin/ctl"), (*_ON_HOST, "/usr/sbin/nft")
HOSTS_ROOT = Path("/proc/1/root")


class HostLink(Protocol):
    def read(self) -> Host: ...

    def init_report(self) -> InitReport | None: ...

    def notify(self, changed: threading.Event) -> bool:
        """Sets `changed` whenever `read` or `init_report` may differ. False if the host cannot be watched."""

    def do(self, task: Task, request: UpgradeRequest) -> None:
        """Runs a task on the host. Raises Unreachable if another try may succeed."""

    def set_routes(self, routes: Routes) -> None: ...

    def note_api_reached(self) -> None: ...


def _view(path: Path) -> Path:
    """Where the agent's pod mounts a path of the host."""
    return AGENT_VIEW / path.relative_to("/")


def _ctl(*arguments: str, document: documents.Document) -> None:
    """Runs the host's own `ctl`, so that the code is always that of the running release."""
    try:
        run(*HOSTS_CTL, *arguments, stdin=documents.encode(document), timeout=_TASK_TIME)
    except CommandFailure as failure:
        kind = Unreachable if failure.status < 0 or failure.status == os.EX_TEMPFAIL else Failure
        raise kind(failure.output.rpartition("ctl: ")[2][-500:] or str(failure)) from None


class OwnHost:
    def __init__(self) -> None:
        self._leads, self._leads_until = False, 0.0

    def _etcd_leads(self) -> bool:
        if time.monotonic() > self._leads_until:
            self._leads, self._leads_until = etcd.leads(), time.monotonic() + _LEADER_EVERY
        return self._leads

    def read(self) -> Host:
        release = files.load(_view(paths.RELEASE), ReleaseInfo)
        if not release:
            raise Failure("the agent's node is not a monok8s node; remove its node-control label")
        membership = files.load(_view(paths.MEMBERSHIP), Membership)
        return Host(
            release=release.id,
            slot=Slot(_view(paths.SLOT).read_text().strip()),
            bootstrapped=_view(paths.BOOTSTRAPPED).exists() and not _view(paths.CONTROL_GATE).exists(),
            journal=files.load(_view(paths.JOURNAL), Journal),
            addons_release=membership.addons_release if membership else "",
            etcd_leader=membership is not None and membership.role == "control-plane" and self._etcd_leads(),
        )

    def init_report(self) -> InitReport | None:
        return files.load(_view(paths.INIT_REPORT), InitReport)

    def notify(self, changed: threading.Event) -> bool:
        read = (paths.JOURNAL, paths.MEMBERSHIP, paths.BOOTSTRAPPED, paths.CONTROL_GATE, paths.INIT_REPORT)
        try:
            inotify.notify([_view(path) for path in read], changed)
        except OSError as error:
            log.warning("the host's files are polled, since they cannot be watched: %s", error)
            return False
        return True

    def do(self, task: Task, request: UpgradeRequest) -> None:
        _ctl("hop", task, document=request)

    def set_routes(self, routes: Routes) -> None:
        _ctl("routes", document=routes)

    def note_api_reached(self) -> None:
        _view(paths.AGENT_SEEN).touch()
