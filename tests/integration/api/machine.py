"""A stand-in for a device: its host, its kubelet, and the real agent in a pod on it."""

import threading
import time
import uuid
from datetime import UTC, datetime

from msgspec.structs import replace

from integration.api import manifests
from integration.api.client import NODES
from integration.api.waiting import PAUSE, Loop
from monok8s.base.errors import Unreachable
from monok8s.kube.api import Api
from monok8s.model import conditions, names
from monok8s.model.slot import Slot
from monok8s.upgrade.agent import Agent
from monok8s.upgrade.rules.journal import Journal, Stage
from monok8s.upgrade.rules.reporting import Host, Task

# What a test can hold up, besides the host's tasks.
SHUTDOWN, POWER_ON, END_PODS = "shutdown", "power-on", "end-pods"


class Link:
    """One agent's HostLink. A task that has not been done dies with that agent."""

    def __init__(self, machine):
        self.machine, self.cut = machine, False

    def read(self):
        return self.machine.host

    def init_report(self):
        return self.machine.init_report

    def notify(self, changed):
        return False

    def do(self, task, request):
        while not self.cut and self.machine.holds(task):
            time.sleep(PAUSE)
        with self.machine.lock:
            if self.cut:
                raise Unreachable("the agent was killed")
            self.machine.do(task, request)

    def set_routes(self, routes):
        self.machine.routes = routes.via

    def note_api_reached(self):
        pass


class Machine:
    def __init__(self, cluster, name, release, number):
        self.name, self.path, self._admin = name, f"{NODES}/{name}", cluster.admin
        self.is_plane = name.startswith("cp")
        self.host = Host(
            release=release, slot=Slot("A"), addons_release=release if self.is_plane else "", etcd_leader=name == "cp1"
        )
        self.init_report = None
        self.holds = lambda what: False
        self.tasks, self.boots, self.routes, self.has_pods = [], [], None, False
        # As they were each time that the host was told to reboot.
        self.pods_at_reboot, self.cordoned_at_reboot = [], []
        self.lock, self._agent, self._link, self._booting = threading.RLock(), None, Link(self), iter(())
        self._register(number)
        self.token = cluster.token(manifests.AGENT, name)
        self._api = Api.of_kubeconfig(cluster.servers.kubeconfig(self.token), cluster.namespace)
        self.switch_on()
        self.loop = Loop(self._turn)

    def _register(self, number):
        labels = {names.NODE_CONTROL_LABEL: "true", names.BOARD_LABEL: manifests.BOARD}
        labels |= {"kubernetes.io/hostname": self.name} | ({names.CONTROL_PLANE_LABEL: ""} if self.is_plane else {})
        spec = {"podCIDR": f"10.244.{number}.0/24", "taints": [{"key": names.BOOTSTRAP_TAINT, "effect": "NoSchedule"}]}
        status = {"addresses": [{"type": "InternalIP", "address": f"127.0.0.{number}"}]}
        node = manifests.manifest("v1", "Node", self.name, metadata={"labels": labels}, spec=spec, status=status)
        self._admin.create(node)

    def _publish(self, ready):
        release, since = self.host.release, conditions.stamp(datetime.now(UTC))
        status = {
            "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": since}],
            "nodeInfo": {"kubeletVersion": release.partition("+")[0], "bootID": str(uuid.uuid4())},
        }
        annotations = {names.RELEASE_ANNOTATION: release, names.SLOT_ANNOTATION: self.host.slot}
        self._admin.patch(f"{self.path}/status", {"metadata": {"annotations": annotations}, "status": status})

    def stop_agent(self):
        with self.lock:
            if self._agent:
                self._agent.close()
            self._agent, self._link.cut = None, True

    def start_agent(self):
        with self.lock:
            if self._agent:
                self._agent.close()
            self._link = Link(self)
            self._agent = Agent(self._api, self.name, self._link)

    def switch_off(self):
        self.stop_agent()
        self._publish("Unknown")

    def switch_on(self):
        self.start_agent()
        self._publish("True")

    def _note(self, stage, **changes):
        self.host = replace(self.host, journal=replace(self.host.journal, stage=stage, **changes))

    def _pods(self):
        return self._admin.list("/api/v1/namespaces/default/pods", fieldSelector=f"spec.nodeName={self.name}")

    def do(self, task, request):
        self.tasks.append((task, request))
        host = self.host
        if task is Task.STAGE:
            where = {"release": request.release, "slot": host.slot.other, "from_release": host.release}
            self.host = replace(host, journal=Journal(stage=Stage.STAGED, attempt=request.attempt, **where))
        elif task is Task.ARM:
            self.pods_at_reboot.append(sorted(self._pods()))
            self.cordoned_at_reboot.append(self._admin.get(self.path)["spec"].get("unschedulable", False))
            self._note(Stage.ARMED)
            self._booting = self._reboot()
        elif task is Task.DISARM and host.journal.stage is not Stage.ARMED:
            self.host = replace(host, journal=None)
        elif task is Task.DISARM:
            self._note(Stage.FAILED, detail="the upgrade was called off before its reboot")
            self._booting = iter(())
        else:
            self.host = replace(host, addons_release=host.release)

    def _reboot(self):
        """The agent has a turn at each yield."""
        yield
        while self.holds(SHUTDOWN):
            yield
        self.switch_off()
        while self.holds(POWER_ON):
            yield
        self.host = replace(self.host, release=self.host.journal.release, slot=self.host.journal.slot)
        self.boots.append(self.host.release)
        self._note(Stage.TRIAL)
        self.switch_on()
        yield
        self._note(Stage.COMMITTED)
        yield
        self._note(Stage.FINISHED)

    def _turn(self):
        if self.has_pods and not self.holds(END_PODS):
            for name, pod in self._pods().items():
                if "deletionTimestamp" in pod["metadata"]:
                    self._admin.delete(f"/api/v1/namespaces/default/pods/{name}")
        with self.lock:
            next(self._booting, None)
            return self._agent.turn() if self._agent else PAUSE
