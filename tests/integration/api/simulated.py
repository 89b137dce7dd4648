"""Devices whose hosts take no time. Each has the real agent in the real loop, which only events and its timers turn."""

import threading
import uuid
from datetime import UTC, datetime

from msgspec.structs import replace

from integration.api import manifests
from integration.api.client import NODES
from monok8s.kube import loop
from monok8s.kube.api import Api
from monok8s.model import conditions, names
from monok8s.model.slot import Slot
from monok8s.upgrade.agent import Agent
from monok8s.upgrade.rules.journal import Journal, Stage
from monok8s.upgrade.rules.reporting import Host, Task


def _status(release, ready):
    status = {
        "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": conditions.stamp(datetime.now(UTC))}],
        "nodeInfo": {"kubeletVersion": release.partition("+")[0], "bootID": str(uuid.uuid4())},
    }
    return {"metadata": {"annotations": {names.RELEASE_ANNOTATION: release}}, "status": status}


def node(name, number, release):
    labels = {names.NODE_CONTROL_LABEL: "true", names.BOARD_LABEL: manifests.BOARD}
    labels |= {names.CONTROL_PLANE_LABEL: ""} if name.startswith("cp") else {}
    (high, low), parts = divmod(number, 256), _status(release, "True")
    parts["metadata"]["labels"] = labels
    parts["status"]["addresses"] = [{"type": "InternalIP", "address": f"127.0.{high}.{low}"}]
    return manifests.manifest("v1", "Node", name, spec={"podCIDR": f"10.{high}.{low}.0/24"}, **parts)


class Running(threading.Thread):
    """An agent or a controller."""

    def __init__(self, worker):
        super().__init__(daemon=True)
        self.worker, self._ending = worker, False
        self.start()

    def run(self):
        loop.run(self.worker, self.worker.turn, lambda: self._ending)
        self.worker.close()

    def stop(self):
        while self.is_alive():
            self._ending = True
            self.worker.changed.set()
            self.join(0.01)


class Device:
    """Its own agent's HostLink, and its kubelet."""

    def __init__(self, admin, name, release, kubeconfig):
        self.name, self._admin, self._kubeconfig = name, admin, kubeconfig
        self.host = Host(release=release, slot=Slot.A, addons_release=release if name.startswith("cp") else "")
        self.routes = None
        self.agent = self._start_agent()

    def _start_agent(self):
        return Running(Agent(Api.of_kubeconfig(self._kubeconfig), self.name, self))

    def _change(self, **changes):
        self.host = replace(self.host, **changes)
        self._changed.set()

    def _reboot(self):
        self.agent.stop()
        journal = replace(self.host.journal, stage=Stage.TRIAL)
        self._admin.patch(f"{NODES}/{self.name}/status", _status(self.host.release, "Unknown"))
        self._change(release=journal.release, slot=journal.slot, journal=journal)
        self.agent = self._start_agent()

    def read(self):
        return self.host

    def init_report(self):
        return None

    def notify(self, changed):
        self._changed = changed
        return True

    def do(self, task, request):
        if task is Task.STAGE:
            where = {"release": request.release, "slot": self.host.slot.other, "from_release": self.host.release}
            self._change(journal=Journal(stage=Stage.STAGED, attempt=request.attempt, **where))
        elif task is Task.ARM:
            self._reboot()
        else:
            self._change(addons_release=self.host.release)

    def set_routes(self, routes):
        self.routes = routes.via

    def note_api_reached(self):
        if self.host.journal and self.host.journal.stage is Stage.TRIAL:
            self._admin.patch(f"{NODES}/{self.name}/status", _status(self.host.release, "True"))
            self._change(journal=replace(self.host.journal, stage=Stage.FINISHED))
