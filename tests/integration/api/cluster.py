"""One test's cluster: what an operator does to it, and what can be seen of it."""

import json
import secrets
from typing import NamedTuple

from integration.api import manifests, waiting
from integration.api.client import CONFIGS, EVENTS, LEASES, NODES, PROGRESSES, ROUTE_TABLE, UPGRADES
from integration.api.machine import Machine
from integration.api.manifests import V33, V34
from monok8s.kube.api import Api
from monok8s.model import names
from monok8s.upgrade.controller import Controller
from monok8s_pulumi.steps.follow import follow
from monok8s_pulumi.steps.requests import FollowRequest

WRITES = ("create", "update", "patch", "delete")


class Request(NamedTuple):
    account: str
    pod: str
    verb: str
    group: str
    resource: str
    code: int
    name: str

    @classmethod
    def of(cls, entry):
        user, about = entry["user"], entry["objectRef"]
        return cls(
            account=user["username"].rpartition(":")[2],
            pod=user.get("extra", {}).get("authentication.kubernetes.io/pod-name", [""])[0],
            verb=entry["verb"],
            group=about.get("apiGroup", ""),
            resource="/".join(filter(None, (about["resource"], about.get("subresource")))),
            code=entry["responseStatus"]["code"],
            name=about.get("name", ""),
        )


class Cluster:
    def __init__(self, servers, admin):
        self.servers, self.admin = servers, admin
        self.machines, self.controllers, self._made = {}, [], []
        # Where the next agent or controller starts.
        self.namespace = names.NAMESPACE
        self.expects_refusals = False
        self._revision, self._audit_start = admin.revision(), servers.audit_log.stat().st_size

    def __getitem__(self, name):
        return self.machines[name]

    def create(self, manifest):
        return self.keep(self.admin.create(manifest))

    def keep(self, path):
        """Has the object deleted at the test's end."""
        self._made.append(path)
        return path

    def token(self, objects, node, pod=None):
        """For the account among `objects`, bound to a new pod on the node; to none if there is no node."""
        account, spec = objects[0]["metadata"]["name"], {}
        if node:
            pod = pod or f"{account}-{secrets.token_hex(4)}"
            self.create(manifests.own_pod(objects, pod, node, self.namespace))
            spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}}
        path = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/{account}/token"
        return self.admin.ask("POST", path, {"spec": spec})["status"]["token"]

    def add(self, *nodes, release=V33):
        """Those whose names begin with `cp` are control planes."""
        for name in nodes:
            self.machines[name] = Machine(self, name, release, len(self.machines) + 1)

    def start_controller(self, frozen=lambda: False):
        pod = f"controller-{secrets.token_hex(4)}"
        api = Api.of_kubeconfig(self.servers.kubeconfig(self.token(manifests.CONTROLLER, "cp1", pod)), self.namespace)
        controller = Controller(api, pod)
        self.controllers.append(waiting.Loop(controller.turn, frozen, controller.close))
        self.controllers[-1].name = pod
        return self.controllers[-1]

    def start(self, *nodes, release=V33):
        self.add(*nodes, release=release)
        return self.start_controller()

    def run(self, manifest, *, healthy=True):
        path = self.create(manifest)
        self.admin.patch(f"{path}/status", manifests.status(manifest["kind"], healthy=healthy))
        if manifest["kind"] == "Pod":
            self[manifest["spec"]["nodeName"]].has_pods = True
        return path

    def upgrade(self, *arguments, **spec):
        return self.create(manifests.upgrade(*arguments, **spec))

    def change(self, name="monok8s", **spec):
        self.admin.patch(f"{UPGRADES}/{name}", {"spec": spec})

    def retry(self, node, nonce="again"):
        self.admin.patch(f"{PROGRESSES}/{node}", {"spec": {"retryNonce": nonce}})

    def follow(self, release=V34, name="monok8s"):
        return follow(FollowRequest(kubeconfig=self.servers.kubeconfig(), upgrade=name, generation=0, release=release))

    def finish(self, release=V34):
        followed = self.follow(release)
        assert (followed.release, followed.notice) == (release, "")
        assert {machine.host.release for machine in self.machines.values()} == {release}

    @property
    def _loops(self):
        return [*self.controllers, *(machine.loop for machine in self.machines.values())]

    def raise_crash(self):
        for loop in self._loops:
            if loop.crash:
                raise loop.crash

    def until(self, condition):
        return waiting.until(lambda: self.raise_crash() or condition())

    def says(self, phase, reason, name="monok8s", containing=""):
        """Waits for the controller to say that of the present spec, and returns the status."""

        def said():
            found = self.admin.get(name if "/" in name else f"{UPGRADES}/{name}")
            status = found.get("status", {})
            current = status.get("observedGeneration") == found["metadata"]["generation"]
            fits = current and (status["phase"], status["reason"]) == (phase, reason)
            return fits and containing in status["message"] and status

        return self.until(said)

    def let_run(self, *loops, turns=3):
        """Waits until each has had the chance to act on what is there now; by default, all that are running."""
        goals = {loop: loop.turns + turns for loop in loops or self._loops if loop.is_alive()}
        self.until(lambda: all(loop.turns >= goal for loop, goal in goals.items()))

    def progress(self, node):
        return self.admin.list(PROGRESSES, fieldSelector=f"metadata.name={node}").get(node, {})

    def step(self, node):
        return self.progress(node).get("spec", {}).get("step")

    def reports(self, node, phase):
        return self.until(lambda: (status := self.progress(node).get("status", {})).get("phase") == phase and status)

    def history(self, path, name=None):
        return [
            found for found in self.admin.history(path, self._revision) if name in (None, found["metadata"]["name"])
        ]

    def cordoned(self):
        def marked(node):
            return node["spec"].get("unschedulable") or names.CORDON_ANNOTATION in node["metadata"]["annotations"]

        return {name for name, node in self.admin.list(NODES).items() if marked(node)}

    def touched(self):
        """The nodes that have ever been cordoned, or whose hosts have been given a task."""
        cordoned = {node["metadata"]["name"] for node in self.history(NODES) if node["spec"].get("unschedulable")}
        return cordoned | {name for name, machine in self.machines.items() if machine.tasks}

    def most_cordoned_at_once(self):
        now, most = {}, set()
        for node in self.history(NODES):
            now[node["metadata"]["name"]] = node["spec"].get("unschedulable")
            most = max(most, {name for name in now if now[name]}, key=len)
        return most

    def boots(self):
        return {name: machine.boots for name, machine in self.machines.items() if machine.boots}

    def events(self, kind, name):
        selector = f"involvedObject.kind={kind},involvedObject.name={name}"
        found = self.admin.list(EVENTS, fieldSelector=selector).values()
        return sorted(found, key=lambda event: int(event["metadata"]["resourceVersion"]))

    def leader(self):
        return self.admin.list(LEASES).get(names.CONTROLLER_LEASE, {}).get("spec", {}).get("holderIdentity")

    def requests(self):
        """What the two accounts have asked for, from the audit log."""
        with self.servers.audit_log.open() as log:
            log.seek(self._audit_start)
            entries = [json.loads(line) for line in log if line.endswith("\n")]
        return [Request.of(entry) for entry in entries if "objectRef" in entry]

    def close(self):
        for loop in self._loops:
            loop.stop()
        for machine in self.machines.values():
            machine.stop_agent()
        # pytest shows this if the test has failed.
        for name, found in (self.admin.list(UPGRADES) | self.admin.list(PROGRESSES)).items():
            print(name, found["spec"].get("step", ""), found.get("status"))
        for path in (*reversed(self._made), NODES, PROGRESSES, CONFIGS, LEASES, EVENTS, ROUTE_TABLE):
            self.admin.delete(path)
