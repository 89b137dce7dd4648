"""Compares the stack's devices with the live cluster on every run, since Pulumi itself compares only its state."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pulumi

from monok8s.base.errors import Failure
from monok8s.kube.api import Api, Listing
from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s.model.resources import UpgradeSpec
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.steps import health, removal, repair
from monok8s_pulumi.steps.requests import Flashed, MembersRequest
from monok8s_pulumi.workstation.keys import StackKeys
from monok8s_pulumi.workstation.kubeconfig import connect

_WORKLOADS = {"monok8s-agent": "daemonsets", "monok8s-controller": "deployments"}


@dataclass(frozen=True)
class Findings:
    # Pulumi runs a step only for a new request, so this is new whenever the step `members` has work.
    repairs: str = ""
    # Whether a device that it brings back holds another release than the stack's.
    behind: bool = False


@dataclass(frozen=True)
class _Subject:
    members: MembersRequest
    keys: StackKeys
    upgrade: str
    devices: list[Flashed]


async def known(outputs: Iterable[pulumi.Output[Flashed]]) -> list[Flashed]:
    """Without the devices that a preview has yet to flash."""
    return [value for output in outputs if await output.is_known() and (value := await output.future())]


async def warn_of_flashes(fleet: Fleet, with_node: Collection[str], parent: pulumi.Resource) -> None:
    """The plan tells of a raised generation by the device's Node. This is for a device whose Node is not to be seen."""
    for name, config in fleet.configs.items():
        is_due = pulumi.runtime.is_dry_run() and not await fleet.devices[name].flashed.is_known()
        if is_due and config.generation > 1 and name not in with_node:
            erased = "its disk will be erased, with any volume on it"
            pulumi.log.warn(f"{name} has the new generation {config.generation}: {erased}.", parent)


def _problem(device: Flashed, said: DeviceStatus | Failure, nodes: Sequence[Node] | None) -> health.Problem | None:
    name = device.host.name
    node = next((node for node in nodes or () if node.name == name), None)
    if isinstance(said, Failure):
        # A rollout reboots it.
        return None if node and node.cordoned_by_us else health.no_answer(name, str(said))
    return health.of_device(name, said) if nodes is None else health.of_member(name, device.role, said, node)


@dataclass(frozen=True, kw_only=True)
class Survey:
    fleet: Fleet
    keys: pulumi.Output[StackKeys]
    members: pulumi.Output[MembersRequest]
    # The OSUpgrade's name, and its spec.
    upgrade: pulumi.Input[str]
    spec: UpgradeSpec
    parent: pulumi.Resource

    def _subject(self, after: pulumi.Input[Any]) -> pulumi.Output[_Subject]:
        async def with_devices(values: list[Any]) -> _Subject:
            members, keys, upgrade, _ = values
            return _Subject(members, keys, upgrade, await known(d.flashed for d in self.fleet.devices.values()))

        return pulumi.Output.all(self.members, self.keys, self.upgrade, after).apply(with_devices)

    def before(self, installed: pulumi.Input[Any]) -> pulumi.Output[Findings]:
        """Warns of each device that is not working. `installed` is known once the CRDs should exist."""
        return self._subject(installed).apply(self._findings)

    def after(self, done: pulumi.Input[Any], release: pulumi.Input[str]) -> pulumi.Output[None]:
        """Fails an update that ends with a device outside the cluster. `release` is what the rollout saw on all."""
        if pulumi.runtime.is_dry_run():
            return pulumi.Output.from_input(None)
        return pulumi.Output.all(self._subject(done), release).apply(lambda values: self._verify(*values))

    def _warn(self, message: str) -> None:
        pulumi.log.warn(message, self.parent)

    def _look(self, subject: _Subject) -> tuple[list[Node] | None, str]:
        """The Nodes, unless the API is unavailable, and the last repair."""
        try:
            api = connect(subject.members.kubeconfig)
            nodes = api.nodes()
            if not (deleted := health.deleted_crds(api, guest=bool(self.fleet.join))):
                upgrade = api.upgrade(subject.upgrade)
                return nodes, upgrade.metadata.annotations.get(repair.REPAIRS, "") if upgrade else ""
        except Failure:
            # The plan tells of it.
            return None, ""
        if not pulumi.runtime.is_dry_run():
            raise pulumi.RunError(deleted)
        self._warn(deleted)
        return nodes, ""

    async def _findings(self, subject: _Subject) -> Findings:
        found, repaired = self._look(subject)
        nodes = found and [node for node in found if not removal.has_left(node, subject.members)]
        await warn_of_flashes(self.fleet, [node.name for node in found or ()], self.parent)
        said = await asyncio.to_thread(repair.statuses, subject.keys, subject.devices, nodes or ())
        answers = {name: status for name, status in said.items() if isinstance(status, DeviceStatus)}
        lost = {name: status.etcd_lost for name, status in answers.items() if status.etcd_lost}
        if lost and len(lost) == sum(config.role == "control-plane" for config in self.fleet.configs.values()):
            raise pulumi.RunError("\n".join(f"{name}: {message}" for name, message in lost.items()))
        repairs = []
        for device in subject.devices:
            if (name := device.host.name) in said and (problem := _problem(device, said[name], nodes)):
                self._warn(f"{name}: {problem.message}")
                repairs += [answers[name]] if problem.repair else []
        if not repairs and nodes == found:
            return Findings(repaired)
        behind = any(status.release != self.spec.desired_version for status in repairs)
        return Findings(datetime.now(UTC).isoformat(), behind)

    def _deleted_objects(self, api: Api, upgrade: str) -> list[str]:
        """A guest's agent and controller may be someone else's, in any namespace."""
        workloads = {} if self.fleet.join else _WORKLOADS
        place = f"/apis/apps/v1/namespaces/{names.NAMESPACE}"
        missing = [name for name, plural in workloads.items() if not api.get(Listing(f"{place}/{plural}"), name)]
        return missing if api.upgrade(upgrade) else [*missing, f"the OSUpgrade {upgrade}"]

    async def _verify(self, subject: _Subject, release: str) -> None:
        try:
            api = connect(subject.members.kubeconfig)
            nodes, deleted = {node.name: node for node in api.nodes()}, self._deleted_objects(api, subject.upgrade)
        except Failure as failure:
            self._warn(f"the devices' Nodes have not been checked, since {failure}; see `monok8s status`")
            return
        if deleted:
            self._warn(f"the cluster lacks {', '.join(deleted)}, so no node can be upgraded; run `pulumi up --refresh`")
        listed = [device for device in subject.devices if device.host.name not in self.spec.skip_while_down]
        runs = {name: str(node.release) for name, node in nodes.items() if node.release}
        for name in (device.host.name for device in listed):
            if release == self.spec.desired_version and runs.get(name, release) != release:
                self._warn(f"{name} runs {runs[name]}, and not {release}; `pulumi up` follows its upgrade")
        outside = [device for device in listed if device.host.name not in nodes]
        said = await asyncio.to_thread(repair.statuses, subject.keys, outside, ())
        lines = []
        for device in outside:
            problem = _problem(device, said[name := device.host.name], ()) or health.not_joined(name)
            lines.append(f"{name} is in `devices`, and not in the cluster: {problem.message}")
        if lines:
            raise pulumi.RunError("\n".join(lines))
