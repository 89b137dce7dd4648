"""The list of add-ons. Nothing else on a node names one."""

from monok8s.addons.addon import Addon
from monok8s.addons.cilium.addon import Cilium
from monok8s.addons.vpp.addon import Vpp
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import Image, ReleaseInfo

ALL: tuple[Addon, ...] = (Cilium(), Vpp())


def images(config: NodeConfig, release: ReleaseInfo) -> list[Image]:
    return [image for addon in ALL for image in addon.images(config, release)]


def pod_network(cni: str) -> Addon | None:
    """The add-on that a value of `cluster.cni` names. None for the bridge, and for the user's own."""
    return next((addon for addon in ALL if addon.name == cni), None)


def pinning(image: str) -> Addon | None:
    """The add-on that pins this image."""
    return next((addon for addon in ALL if image in addon.pins), None)
