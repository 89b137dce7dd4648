from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Interface
from typing import Any

import pulumi
from msgspec.structs import replace

from monok8s.base import documents
from monok8s.cluster.rules import cni
from monok8s.config.rules.changes import Profile, profile_of
from monok8s.etcd.rules.backups import Schedule
from monok8s.model import names
from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.config import ClusterConfig, ConfigError, DeviceConfig, nodeconfig
from monok8s_pulumi.config.checks import fixed
from monok8s_pulumi.device.ssh import Host
from monok8s_pulumi.resources import access, lab
from monok8s_pulumi.resources.join import Join
from monok8s_pulumi.resources.keys import Keys
from monok8s_pulumi.resources.outputs import as_run_error, call
from monok8s_pulumi.resources.release import Release
from monok8s_pulumi.resources.step import result, step
from monok8s_pulumi.steps.requests import Flashed, FlashedWith, FlashOrder
from monok8s_pulumi.workstation import boards
from monok8s_pulumi.workstation.keys import StackKeys

_TWO_PLANES = (
    "two control planes are less safe than one: etcd stops whenever either is down, as in every upgrade, and for good "
    "if either dies. Add a third"
)


@dataclass(frozen=True, kw_only=True)
class DeviceArgs:
    hostname: str
    config: DeviceConfig
    address: pulumi.Input[str]
    """With its prefix length."""
    control_planes: pulumi.Input[list[str]]
    """Their addresses, likewise. For an external worker, that of the one with the release repository."""
    cluster: ClusterConfig
    keys: Keys
    release: Release
    guest: bool = False
    """Whether it is for someone else's cluster, whose endpoint it is given when it joins."""
    console_password_hash: pulumi.Input[str] | None = None
    plane_hosts: pulumi.Input[tuple[Host, ...]] = ()
    """With them, a raised `generation` first takes the device out of its cluster."""
    guest_kubeconfig: pulumi.Input[str] = ""
    """Likewise, for an external worker."""
    lab: pulumi.Input[str] = ""
    """The name of the lab that holds it, if that is not named after the stack."""


def _node_config(args: DeviceArgs, address: str, control_planes: list[str], password: str | None) -> NodeConfig:
    return nodeconfig.of(args.hostname, args.config, args.cluster, address, control_planes, password, guest=args.guest)


def _at(node: NodeConfig, address: str) -> NodeConfig:
    return replace(node, network=replace(node.network, management_cidr=address))


def _refuse_other_keys(flashed: Flashed, imported: StackKeys | None) -> None:
    if imported and imported.stack_id != flashed.stack_id:
        raise pulumi.RunError(
            f"keys: {flashed.host.name} was flashed with other keys, and the stack would be locked out of it. "
            "Run `pulumi config rm keys`"
        )


class Device(pulumi.ComponentResource):
    """Flashes one device, once. It has no delete: removing it, or the stack, leaves the disk alone."""

    flashed: pulumi.Output[Flashed]
    profile: pulumi.Output[Profile]
    """What can change without a flash."""
    flashed_profile: pulumi.Output[Profile]
    flashed_node: pulumi.Output[NodeConfig]

    def __init__(self, name: str, args: DeviceArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Device", name, None, opts)
        self._args = args
        self._board = boards.find(args.config.board).board
        self._disk = args.config.disk or self._board.disk
        planes = pulumi.Output.from_input(args.control_planes).apply(
            lambda addresses: [str(IPv4Interface(address).ip) for address in addresses]
        )
        # Not known in a preview that adds a control plane, and needed only for a cluster that has one.
        lone = () if args.cluster.shared_endpoint else planes
        given = pulumi.Output.all(args.address, lone, args.console_password_hash)
        node = given.apply(lambda values: _node_config(args, *values))
        ordered = (args.keys.value, node, planes, args.plane_hosts, args.guest_kubeconfig, args.lab)
        order = pulumi.Output.all(*ordered).apply(self._order)
        # The generation is in the name because a replacement would be given the ignored, old request.
        flash = step(f"{name}-flash-{args.config.generation}", "flash", order, self, after=[args.release], once=True)
        flashed = result(flash, Flashed)
        was = flash.stdin.apply(lambda text: documents.decode(str(text), FlashedWith, "the state of a flash"))
        backups = Schedule(every=args.cluster.backups.every, keep=args.cluster.backups.keep)
        self.flashed_profile = was.apply(lambda old: profile_of(old.node, old.authorized_keys, Schedule()))
        self.profile = node.apply(lambda new: profile_of(new, args.cluster.authorized_keys, backups))
        self.flashed_node = was.apply(lambda old: old.node)
        # A lab device's container keeps the address that it was made with.
        node = node.apply(lambda new: _at(new, args.config.address or new.network.management_cidr))
        accepted = [
            call(self._refuse_changes, flashed=flashed, was=was, node=node),
            call(_refuse_other_keys, flashed=flashed, imported=args.keys.imported),
        ]
        self.flashed = access.keep(f"{name}-access", args.keys.value, flashed, was, node, self, accepted)
        self.register_outputs({})

    def _order(self, values: list[Any]) -> FlashOrder:
        keys, node, planes, hosts, kubeconfig, lab_name = values
        return FlashOrder(
            keys=keys,
            recipe=self._args.release.recipe,
            node=node,
            board=self._board.name,
            disk=self._disk,
            generation=self._args.config.generation,
            wipe=self._args.config.wipe,
            authorized_keys=self._args.cluster.authorized_keys,
            depots=tuple(planes),
            lab=lab_name or lab.lab_name(),
            serial=self._args.config.serial,
            reinstalls=bool(hosts) or self._args.guest,
            control_planes=tuple(hosts),
            kubeconfig=kubeconfig,
            encrypt_data=self._args.config.encrypt_data,
        )

    def _refuse_changes(self, flashed: Flashed, was: FlashedWith, node: NodeConfig) -> None:
        boards = (flashed.board, self._board.name)
        with as_run_error():
            cni.require_same(node.name, flashed.cni or "bridge", node.cni_plugin)
            mistakes = list(fixed.changed(fixed.moved(was.node, node), node, boards, in_lab=bool(self._board.emulator)))
            mistakes += fixed.other_disk(node.name, was.disk, self._args.config.disk)
            mistakes += fixed.other_encryption(node.name, was.encrypt_data, self._args.config.encrypt_data)
            if mistakes:
                raise ConfigError(mistakes)


@dataclass(frozen=True, kw_only=True)
class FleetArgs:
    devices: Mapping[str, DeviceConfig]
    keys: Keys
    release: Release
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    join: Join | None = None
    """Makes every device a worker of someone else's cluster. The other components take it from the fleet."""
    console_password_hash: pulumi.Input[str] | None = None
    """Root's password at the serial console, as a secret."""


class Fleet(pulumi.ComponentResource):
    """Every device, and the lab that those of the board `lab` live in."""

    devices: dict[str, Device]
    configs: Mapping[str, DeviceConfig]
    join: Join | None
    cluster: ClusterConfig
    control_planes: pulumi.Output[tuple[Flashed, ...]]
    plane_hosts: pulumi.Output[tuple[Host, ...]]
    """Known in a preview that flashes one of them again, as is `endpoint`."""
    endpoint: pulumi.Output[str]
    nodes: pulumi.Output[dict[str, dict[str, str]]]

    def __init__(self, name: str, args: FleetArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Fleet", name, None, opts)
        self.configs = dict(sorted(args.devices.items()))
        self.join, self.cluster = args.join, args.cluster
        endpoint = args.join.endpoint if args.join else ""
        addresses, lab_name = lab.hardware(name, self.configs, args.cluster, self, args.release, endpoint)
        planes = [device for device, config in self.configs.items() if config.role == "control-plane"]
        if len(planes) == 2:
            pulumi.log.warn(_TWO_PLANES, self)
        self.plane_hosts = pulumi.Output.all(*(addresses[plane] for plane in planes)).apply(
            lambda found: tuple(
                Host(name=n, address=str(IPv4Interface(a).ip)) for n, a in zip(planes, found, strict=True)
            )
        )
        shared = endpoint or args.cluster.shared_endpoint
        self.endpoint = (
            pulumi.Output.from_input(shared)
            if shared
            else self.plane_hosts.apply(lambda hosts: f"{hosts[0].address}:{names.API_PORT}")
        )
        depots = [min(self.configs)] if args.join else planes
        self.devices = {
            device: Device(
                f"{name}-{device}",
                DeviceArgs(
                    hostname=device,
                    config=config,
                    address=addresses[device],
                    control_planes=pulumi.Output.all(*(addresses[depot] for depot in depots)),
                    cluster=args.cluster,
                    keys=args.keys,
                    release=args.release,
                    guest=args.join is not None,
                    console_password_hash=args.console_password_hash,
                    plane_hosts=self.plane_hosts,
                    guest_kubeconfig=args.join.terms.apply(lambda terms: terms.kubeconfig) if args.join else "",
                    lab=lab_name,
                ),
                pulumi.ResourceOptions(parent=self),
            )
            for device, config in self.configs.items()
        }
        self.control_planes = self.flashed(planes)
        self.nodes = pulumi.Output.all(*(device.flashed for device in self.devices.values())).apply(
            lambda all_: {d.host.name: {"address": d.host.address, "role": d.role, "board": d.board} for d in all_}
        )
        self.register_outputs({"nodes": self.nodes})

    def flashed(self, devices: Iterable[str]) -> pulumi.Output[tuple[Flashed, ...]]:
        found: list[Any] = [self.devices[device].flashed for device in devices]
        return pulumi.Output.from_input(found).apply(tuple)
