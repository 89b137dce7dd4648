"""The Cilium component, which installs Cilium as the pod network."""

from collections.abc import Sequence
from dataclasses import dataclass

import pulumi

from monok8s.addons.cilium import rules as cilium
from monok8s.model.inventory import is_mac
from monok8s_pulumi.resources.cluster import Cluster
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.resources.objects import ClusterObjects, KubernetesObject
from monok8s_pulumi.resources.release import Release
from monok8s_pulumi.workstation import boards

_MANAGER = "pulumi"
# The field is absent while it is 0. Waiting for every node would let one that is off block the update.
_ONE_AGENT = {"pulumi.com/waitFor": "jsonpath={.status.numberAvailable}"}


@dataclass(frozen=True, kw_only=True)
class CiliumArgs:
    release: Release
    """Its `image.preload` must hold Cilium's images, as that of a configuration with `cni: cilium` does."""
    fleet: Fleet
    cluster: Cluster
    objects: ClusterObjects


def _node_configs(fleet: Fleet) -> list[cilium.Object]:
    used = {name: boards.find(device.board).board for name, device in fleet.configs.items()}
    with_ports = {board.name: board.interface for board in used.values() if board.hardware.ports}
    # Cilium takes only names. Without one, it uses the port that has the node's address.
    own = {name: device.interface for name, device in fleet.configs.items() if not is_mac(device.interface)}
    return [
        *(cilium.board_config(board, [interface], _MANAGER) for board, interface in sorted(with_ports.items())),
        *(
            cilium.device_config(name, own[name], _MANAGER)
            for name in own
            if own[name] not in ("", used[name].interface)
        ),
    ]


class Cilium(pulumi.ComponentResource):
    """Installs Cilium beside kube-proxy. The operator comes first, since it creates a CRD that agents need to start."""

    def __init__(self, name: str, args: CiliumArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Cilium", name, None, opts)
        version, held = args.release.recipe.release.version, set(args.release.recipe.image.preload)
        if not any(set(pin.names) <= held for pin in cilium.PINS):
            lacking = [image for image in cilium.pin_of(version).names if image not in held]
            raise pulumi.RunError(f"{name}: the release lacks {' and '.join(lacking)}; add them to its `image.preload`")

        def add(
            manifest: cilium.Object, after: Sequence[pulumi.Resource] = (), annotations: dict[str, str] | None = None
        ) -> pulumi.Resource:
            child = f"{name}-{manifest['metadata']['name']}"
            return KubernetesObject(child, manifest, annotations or {}, self, args.objects.adopting_provider, after)

        parts = args.cluster.endpoint.apply(lambda endpoint: endpoint.rpartition(":"))
        *access, workload = cilium.operator((parts[0], parts[2]), _MANAGER)
        # The provider waits until the operator is ready, and then for half a minute more for a kind to be served.
        operator = add(workload, [add(manifest) for manifest in (cilium.config_map(_MANAGER), *access)])
        configs = [add(manifest, [operator]) for manifest in _node_configs(args.fleet)]
        *access, workload = cilium.agent((parts[0], parts[2]), _MANAGER)
        add(workload, [operator, *configs, *map(add, access)], _ONE_AGENT)
        self.register_outputs({})
