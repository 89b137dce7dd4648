"""The Vpp component, which runs VPP on the devices that give it ports."""

from dataclasses import dataclass

import pulumi

from monok8s.addons.vpp import rules as vpp
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.resources.objects import ClusterObjects, KubernetesObject
from monok8s_pulumi.workstation import boards


@dataclass(frozen=True, kw_only=True)
class VppArgs:
    fleet: Fleet
    objects: ClusterObjects


class Vpp(pulumi.ComponentResource):
    """A DaemonSet for each device whose board has ports for VPP. It has a pod only while `vpp.ports` names some."""

    @staticmethod
    def concerns(fleet: Fleet) -> bool:
        """Whether any device of the fleet needs this component."""
        if fleet.join and fleet.join.kubeconfig is None:
            return any(device.vpp.ports for device in fleet.configs.values())
        return any(boards.find(device.board).board.hardware.vpp for device in fleet.configs.values())

    def __init__(self, name: str, args: VppArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Vpp", name, None, opts)
        for device, config in args.fleet.configs.items():
            if settings := boards.find(config.board).board.hardware.vpp:
                own = config.vpp
                manifest = vpp.daemon_set(device, settings, own.ports, own.commands, image=own.image, manager="pulumi")
                # The node may be off, or not have joined yet.
                unwatched = {"pulumi.com/skipAwait": "true"}
                KubernetesObject(
                    f"{name}-{device}", manifest, unwatched, self, args.objects.adopting_provider, [args.objects]
                )
        self.register_outputs({})
