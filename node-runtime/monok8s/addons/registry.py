"""The list of add-ons. Nothing else on a node names one."""

from monok8s.addons.addon import Addon
from monok8s.addons.cilium.addon import Cilium
from monok8s.addons.optional.addon import OptionalAddon
from monok8s.addons.optional.ingress import Ingress
from monok8s.addons.optional.loadbalancer import LoadBalancer
from monok8s.addons.optional.metrics import Metrics
from monok8s.addons.optional.storage import Storage
from monok8s.addons.vpp.addon import Vpp
from monok8s.base import schema
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import Image, ReleaseInfo
from monok8s.model.workloads import Object

OPTIONAL: tuple[OptionalAddon, ...] = (Storage(), Metrics(), LoadBalancer(), Ingress())
OPTIONAL_BY_NAME = {addon.name: addon for addon in OPTIONAL}
ALL: tuple[Addon, ...] = (Cilium(), Vpp(), *OPTIONAL)


def read_optional(value: object) -> dict[str, Object]:
    """Reads `cluster.addons`, and returns the settings of each add-on that is on."""
    given = schema.record({addon.name: addon.read for addon in OPTIONAL})(value)
    return {name: settings for name, settings in given.items() if settings is not None}


def node_labels(release: ReleaseInfo) -> dict[str, str | None]:
    """Says which optional add-ons the node can run. None removes a label."""
    return {addon.node_label: "true" if addon.built(release) else None for addon in OPTIONAL}


def images(config: NodeConfig, release: ReleaseInfo) -> list[Image]:
    return [image for addon in ALL for image in addon.images(config, release)]


def pod_network(cni: str) -> Addon | None:
    """The add-on that a value of `cluster.cni` names. None for the bridge, and for the user's own."""
    return next((addon for addon in ALL if addon.name == cni), None)


def pinning(image: str) -> Addon | None:
    """The add-on that pins this image."""
    return next((addon for addon in ALL if image in addon.pins), None)
