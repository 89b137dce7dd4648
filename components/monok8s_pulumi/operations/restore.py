"""Rebuilds a stack's cluster from a backup. It runs the stack's own steps again, from the requests in its state."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.base.retry import once_reachable, wait
from monok8s.cluster.rules import kubeadm
from monok8s.config.rules.changes import with_management, with_profile
from monok8s.etcd.rules.backups import ControlPlaneFiles
from monok8s.kube.api import Api
from monok8s.model import crds
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.versions import ReleaseId
from monok8s.observe.status import DeviceStatus
from monok8s.upgrade.rules.journal import Stage
from monok8s_pulumi.device import controlplanes, encryption
from monok8s_pulumi.device.backupfile import Backup
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.kube import removednodes
from monok8s_pulumi.operations import replacement, restoreplan
from monok8s_pulumi.operations.restoreplan import Plan
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.steps import flash, membership, profile, repository, settings
from monok8s_pulumi.steps.requests import (
    BundleRequest,
    Flashed,
    FlashOrder,
    JoinRequest,
    ProfileRequest,
    RepositoryRequest,
)
from monok8s_pulumi.workstation import cache

log = logging.getLogger(__name__)


def _as_moved(stack: Stack, node: NodeConfig) -> NodeConfig:
    if access := stack.access(device := stack.devices[node.name]):
        node = with_management(node, access.management)
    if moved := stack.endpoint(device):
        node = replace(node, api_server_endpoint=moved.endpoint, virtual_ip=moved.virtual_ip * node.is_control_plane)
    return node


def _orders(stack: Stack) -> dict[str, FlashOrder]:
    """For the present release and keys. An update that failed leaves devices in the state that are listed no more."""
    orders = sorted(stack.requests("flash", FlashOrder), key=lambda order: (order.node.name, order.generation))
    listed = json.loads(stack.setting("devices") or "null")
    recipes = [request.recipe for request in stack.requests("bundle", BundleRequest)]
    return {
        order.node.name: replace(
            order,
            recipe=(recipes or [order.recipe])[0],
            keys=stack.keys,
            node=_as_moved(stack, order.node),
            reinstalls=False,
        )
        for order in orders
        if listed is None or order.node.name in listed
    }


def _with_endpoint(value: Any, host: str, port: str) -> Any:
    """The state has the old one, if the restore is what moves the cluster to another."""
    if isinstance(value, list):
        return [_with_endpoint(item, host, port) for item in value]
    if not isinstance(value, dict):
        return value
    own = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}.get(str(value.get("name")))
    return (
        value | {"value": own}
        if own and "value" in value
        else {k: _with_endpoint(v, host, port) for k, v in value.items()}
    )


def _paused(manifest: dict[str, Any]) -> dict[str, Any]:
    """Until each device is back, its Node may tell of an earlier release than it runs."""
    return manifest | {"spec": manifest["spec"] | {"paused": True}} if manifest["kind"] == crds.UPGRADE[0] else manifest


def _require_restorable(name: str, status: DeviceStatus, *, replacing: bool) -> None:
    if status.member and not replacing:
        raise Failure(f"{name} holds a cluster. To erase it and all that was written since, add --replace")
    if status.hop and status.hop.stage in (Stage.ARMED, Stage.TRIAL):
        raise Failure(f"{name} is being upgraded to {status.hop.release}; wait until it has ended or rolled back")


class _Restore:
    def __init__(self, stack: Stack) -> None:
        self._stack, self._orders = stack, _orders(stack)
        self._devices = {name: stack.devices[name] for name in self._orders}
        self._planes = [device for device in self._devices.values() if device.role == "control-plane"]
        if not self._planes or not stack.results("cluster"):
            raise Failure(
                f"the stack {stack.name} has no cluster of its own; run `pulumi up`, then this with --replace"
            )
        self._first = stack.client(self._planes[0].host.name)
        self._admin = ""

    def _statuses(self) -> dict[str, DeviceStatus | Failure]:
        return controlplanes.statuses(map(self._stack.client, self._devices))

    def _nodes(self) -> list[NodeClient]:
        return [self._stack.client(plane.host.name) for plane in self._planes]

    def check(self, backup: Backup, *, replacing: bool) -> Plan:
        statuses, order = self._statuses(), self._orders[self._first.name]
        held: list[ControlPlaneFiles] = []
        releases = []
        for node in self._nodes():
            if isinstance(status := statuses[node.name], Failure):
                raise Failure(f"{status}. Switch it on, start a blank device there, or remove it from `devices`")
            _require_restorable(node.name, status, replacing=replacing)
            releases.append(ReleaseId.parse(status.release or order.recipe.id))
            held += () if status.installer else node.etcd.facts.held
        with replacement.before_any_change():
            plan = restoreplan.examine(backup, held)
            for release in releases:
                plan.require_fit(order.node, release.version)
            founder = plan.founder([plane.host.name for plane in self._planes])
        self._planes.sort(key=lambda plane: plane.host.name != founder)
        self._first = self._stack.client(founder)
        return plan

    def flash_blanks(self) -> None:
        blank = [name for name, said in self._statuses().items() if isinstance(said, DeviceStatus) and said.installer]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(flash.flash, (self._orders[name] for name in blank)))

    def form(self, plan: Plan) -> None:
        replacement.replace_etcd(self._nodes(), plan, self._stack.name)
        self._admin = self._first.admin_kubeconfig()

    def _set_taints(self, api: Api, name: str) -> None:
        """The snapshot's Node has those of its day, and the stack would see nothing to change."""
        config = self._orders[name].node
        for wanted in self._stack.requests("profile", ProfileRequest):
            if wanted.device.host.name == name:
                config = with_profile(config, wanted.profile)
        if taints := kubeadm.taints(config):
            wait(partial(api.change_taints, name, [], taints), 60, quiet=True)

    def _drop_the_past(self, api: Api) -> None:
        """The other control planes join anew, and a node upgrade of that day must not go on."""
        for node in api.nodes():
            if node.control_plane and node.name != self._first.name:
                if node.name not in self._devices:
                    removednodes.keep_out(api, node.name)
                api.delete_node(node.name)
        for name in api.all_progress():
            api.delete_progress(name)

    def _restart_proxies(self, api: Api) -> None:
        """One that has started from the snapshot's ConfigMap would keep calling the old endpoint."""
        for pod in (pod["metadata"] for name in self._devices for pod in api.pods_on(name)):
            if pod["namespace"] == "kube-system" and pod.get("labels", {}).get("k8s-app") == "kube-proxy":
                api.evict(pod["namespace"], pod["name"])

    def repair_objects(self, plan: Plan) -> None:
        api = Api.of_kubeconfig(self._admin)
        for name in self._devices:
            self._set_taints(api, name)
            if name in plan.kept_out:
                wait(partial(removednodes.let_in, api, name), 60, quiet=True)
        if plan.configuration[0].get("controlPlaneEndpoint") != self._planes[0].endpoint:
            wait(partial(self._restart_proxies, api), 120, quiet=True)
        host, _, port = self._planes[0].endpoint.rpartition(":")
        for manifest, manager in self._stack.objects():
            wait(partial(api.apply, _paused(_with_endpoint(manifest, host, port)), manager), 120, quiet=True)
        wait(partial(self._drop_the_past, api), 120, quiet=True)
        for request in self._stack.requests("depot", RepositoryRequest)[:1]:
            own = self._orders[self._first.name]
            planes_ = tuple(self._planes)
            repository.fill(
                replace(request, keys=own.keys, recipe=own.recipe, kubeconfig=self._admin, control_planes=planes_)
            )

    def _bring_in(self, device: Flashed, ca: bytes) -> None:
        client, api = self._stack.client(device.host.name), Api.of_kubeconfig(self._admin)
        name = client.name
        if device.role == "worker" and client.status().member:
            if client.pki_file("ca.crt").split() != ca.split():
                log.info("%s: leaving the cluster that was replaced", name)
                client.reset()
            elif name in [node.name for node in once_reachable(api.nodes)]:
                # Its Node may tell of an earlier release.
                client.update_node()
            else:
                log.info("%s: rebooting, since it joined after the backup was made", name)
                client.reboot()
                membership.wait_until_working(api, name, {"kube-proxy"})
        planes_ = tuple(self._planes)
        membership.join(
            JoinRequest(keys=self._stack.keys, kubeconfig=self._admin, device=device, control_planes=planes_)
        )
        for wanted in self._stack.requests("profile", ProfileRequest):
            if wanted.device.host.name == name:
                profile.apply(replace(wanted, kubeconfig=self._admin))
        self._set_taints(api, name)
        for given in self._stack.requests("settings", settings.SettingsRequest):
            if given.host.name == name:
                settings.apply(given)

    def bring_in_devices(self, ca: bytes) -> list[str]:
        """Returns the workers' faults."""
        for plane in self._planes:
            self._bring_in(plane, ca)
        faults = []
        for worker in (device for device in self._devices.values() if device.role == "worker"):
            try:
                self._bring_in(worker, ca)
            except Failure as failure:
                faults.append(str(failure))
        return faults

    def encrypt_secrets(self) -> None:
        """The snapshot may be from before they were encrypted, and the stack would see nothing to change."""
        if any(node.status().plain_secrets for node in self._nodes()):
            log.info("%s", encryption.ensure(self._nodes()))

    def resume_upgrades(self) -> None:
        api = Api.of_kubeconfig(self._admin)
        for manifest, manager in self._stack.objects():
            if manifest["kind"] == crds.UPGRADE[0]:
                wait(partial(api.apply, manifest, manager), 120, quiet=True)


def rebuild(stack: Stack, backup: Backup, *, replacing: bool) -> None:
    restore = _Restore(stack)
    plan = restore.check(backup, replacing=replacing)
    restore.flash_blanks()
    restore.form(plan)
    with suppress(OSError):
        files.write(cache.kubeconfig(stack.name), stack.kubeconfig, 0o600)
    log.info("applying monok8s's own objects")
    restore.repair_objects(plan)
    log.info("joining the other devices")
    faults = restore.bring_in_devices(plan.backup.pki["ca.crt"])
    restore.encrypt_secrets()
    restore.resume_upgrades()
    if faults:
        raise Failure(
            f"the cluster is restored, but not every worker is back: {'; '.join(faults)}. One that was a member of "
            "the restored cluster returns by itself; raise the `generation` of any other"
        )
