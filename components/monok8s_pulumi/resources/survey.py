"""Compares the stack's devices with the live cluster on every run, since Pulumi itself compares only its state."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

import pulumi

from monok8s.base.errors import Failure
from monok8s.kube.api import Api, Listing
from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s.model.resources import UpgradeSpec
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.kube.access import connect
from monok8s_pulumi.resources import outputs
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.steps import health, removal, repair
from monok8s_pulumi.steps.requests import Flashed, MembersRequest
from monok8s_pulumi.workstation.keys import StackKeys

T = TypeVar("T")
_WORKLOADS = {"monok8s-agent": "daemonsets", "monok8s-controller": "deployments"}
_ENCRYPTS = (
    "once all are upgraded, Secrets will be encrypted at rest, unless you encrypt them yourself (restarts the static "
    "pod kube-apiserver twice, on one node at a time)"
)


@dataclass(frozen=True)
class Findings:
    # A timestamp that changes whenever the step `members` has work, since Pulumi runs a step only for a new request.
    repairs: str = ""
    # Whether a device that needs repair runs another release than the stack's.
    behind: bool = False


@dataclass(frozen=True)
class _Inputs:
    members: MembersRequest
    keys: StackKeys
    upgrade: str
    devices: list[Flashed]


async def known(outputs: Iterable[pulumi.Output[T]]) -> list[T]:
    """The values that are known, which leaves out the devices that a preview has yet to flash."""
    return [value for output in outputs if await output.is_known() and (value := await output.future())]


async def warn_of_flashes(fleet: Fleet, with_node: Collection[str], parent: pulumi.Resource) -> None:
    """Warns of each device that a raised generation will erase. The plan covers those in `with_node`."""
    for name, config in fleet.configs.items():
        is_due = pulumi.runtime.is_dry_run() and not await fleet.devices[name].flashed.is_known()
        if is_due and config.generation > 1 and name not in with_node:
            erased = "its disk will be erased, with any volume on it"
            pulumi.log.warn(f"{name} has the new generation {config.generation}: {erased}.", parent)


def _problem(device: Flashed, reported: DeviceStatus | Failure, nodes: Sequence[Node] | None) -> health.Problem | None:
    name = device.host.name
    node = next((node for node in nodes or () if node.name == name), None)
    if isinstance(reported, Failure):
        # No problem if a rollout is rebooting it.
        return None if node and node.cordoned_by_us else health.no_answer(name, str(reported))
    return health.of_device(name, reported) if nodes is None else health.of_member(name, device.role, reported, node)


@dataclass(frozen=True, kw_only=True)
class Survey:
    fleet: Fleet
    keys: pulumi.Output[StackKeys]
    members: pulumi.Output[MembersRequest]
    # The OSUpgrade's name, and its spec.
    upgrade: pulumi.Input[str]
    spec: UpgradeSpec
    parent: pulumi.Resource

    def _inputs(self, after: pulumi.Input[Any]) -> pulumi.Output[_Inputs]:
        async def with_devices(members: MembersRequest, keys: StackKeys, upgrade: str) -> _Inputs:
            return _Inputs(members, keys, upgrade, await known(d.flashed for d in self.fleet.devices.values()))

        return outputs.call(with_devices, self.members, self.keys, self.upgrade, wait_for=[after])

    def before(self, installed: pulumi.Input[Any]) -> pulumi.Output[Findings]:
        """Warns of each device that is not working. `installed` is known once the CRDs should exist."""
        return self._inputs(installed).apply(self._findings)

    def after(self, done: pulumi.Input[Any], release: pulumi.Input[str]) -> pulumi.Output[None]:
        """Fails an update that ends with a device outside the cluster. `release` is what the rollout saw on all."""
        if pulumi.runtime.is_dry_run():
            return pulumi.Output.from_input(None)
        return outputs.call(self._verify, self._inputs(done), release)

    def _warn(self, message: str) -> None:
        pulumi.log.warn(message, self.parent)

    @property
    def _planes(self) -> list[str]:
        return [name for name, config in self.fleet.configs.items() if config.role == "control-plane"]

    def _tell_of_encryption(self, planes: list[DeviceStatus]) -> None:
        if any(status.member and (status.plain_secrets or not status.protocol) for status in planes):
            pulumi.log.info(f"{', '.join(self._planes)}: {_ENCRYPTS}", self.parent)

    def _read_cluster(self, inputs: _Inputs) -> tuple[list[Node] | None, str]:
        """Returns the Nodes, or None if the API is unavailable, and the time of the last repair."""
        try:
            api = connect(inputs.members.kubeconfig)
            nodes = api.nodes()
            if not (deleted := health.deleted_crds(api, external=bool(self.fleet.join))):
                upgrade = api.upgrade(inputs.upgrade)
                return nodes, upgrade.metadata.annotations.get(repair.REPAIRS, "") if upgrade else ""
        except Failure:
            # The plan already warns of this.
            return None, ""
        if not pulumi.runtime.is_dry_run():
            raise pulumi.RunError(deleted)
        self._warn(deleted)
        return nodes, ""

    async def _findings(self, inputs: _Inputs) -> Findings:
        found, repaired = self._read_cluster(inputs)
        nodes = found and [node for node in found if not removal.has_left(node, inputs.members)]
        await warn_of_flashes(self.fleet, [node.name for node in found or ()], self.parent)
        reported = await asyncio.to_thread(repair.statuses, inputs.keys, inputs.devices, nodes or ())
        answers = {name: status for name, status in reported.items() if isinstance(status, DeviceStatus)}
        lost = {name: status.etcd_lost for name, status in answers.items() if status.etcd_lost}
        if lost and len(lost) == len(self._planes):
            raise pulumi.RunError("\n".join(f"{name}: {message}" for name, message in lost.items()))
        self._tell_of_encryption([answers[name] for name in self._planes if name in answers])
        repairs = []
        for device in inputs.devices:
            if (name := device.host.name) in reported and (problem := _problem(device, reported[name], nodes)):
                self._warn(f"{name}: {problem.message}")
                repairs += [answers[name]] if problem.repair else []
        if not repairs and nodes == found:
            return Findings(repaired)
        behind = any(status.release != self.spec.desired_version for status in repairs)
        return Findings(datetime.now(UTC).isoformat(), behind)

    def _deleted_objects(self, api: Api, upgrade: str) -> list[str]:
        """Names our objects that the cluster lacks. An external cluster may run its own agent and controller."""
        workloads = {} if self.fleet.join else _WORKLOADS
        place = f"/apis/apps/v1/namespaces/{names.NAMESPACE}"
        missing = [name for name, plural in workloads.items() if not api.get(Listing(f"{place}/{plural}"), name)]
        return missing if api.upgrade(upgrade) else [*missing, f"the OSUpgrade {upgrade}"]

    async def _verify(self, inputs: _Inputs, release: str) -> None:
        try:
            api = connect(inputs.members.kubeconfig)
            nodes, deleted = {node.name: node for node in api.nodes()}, self._deleted_objects(api, inputs.upgrade)
        except Failure as failure:
            self._warn(f"the devices' Nodes have not been checked, since {failure}; see `monok8s status`")
            return
        if deleted:
            self._warn(f"the cluster lacks {', '.join(deleted)}, so no node can be upgraded; run `pulumi up --refresh`")
        listed = [device for device in inputs.devices if device.host.name not in self.spec.skip_while_down]
        runs = {name: str(node.release) for name, node in nodes.items() if node.release}
        for name in (device.host.name for device in listed):
            if release == self.spec.desired_version and runs.get(name, release) != release:
                self._warn(f"{name} runs {runs[name]}, and not {release}; `pulumi up` follows its upgrade")
        outside = [device for device in listed if device.host.name not in nodes]
        reported = await asyncio.to_thread(repair.statuses, inputs.keys, outside, ())
        lines = []
        for device in outside:
            problem = _problem(device, reported[name := device.host.name], ()) or health.not_joined(name)
            lines.append(f"{name} is in `devices`, and not in the cluster: {problem.message}")
        if lines:
            raise pulumi.RunError("\n".join(lines))
