"""Asks the live cluster what would stop an upgrade."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.kube.api import Api
from monok8s.model.nodes import Node
from monok8s.model.policy import Drain
from monok8s.model.versions import Version
from monok8s.system.space import EVICTION_SHARE
from monok8s.upgrade.rules.plan import NodeUpgrade
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Host
from monok8s_pulumi.kube import budgets, configmaps
from monok8s_pulumi.preview import removals
from monok8s_pulumi.workstation.keys import StackKeys

_Check = Callable[[], Iterable[str]]
_USUAL = Drain()


def _space(client: NodeClient, node: Node) -> Iterator[str]:
    """As the node checks it before staging. The new root may not be built yet, so the running one's size counts."""
    use = client.disk_use(control_plane=node.control_plane)
    needed = use.root + 2 * use.etcd + int(use.data_total * EVICTION_SHARE)
    if use.data_free < needed:
        yield (
            f"{node.name} has {use.data_free // MIB} MiB free on its data partition, and its upgrade needs about "
            f"{needed // MIB}. Free some, or the rollout will halt there"
        )


def _apis(client: NodeClient, target: Version) -> Iterator[str]:
    return removals.apis(client.name, client.api_metrics(), target)


def _settings(api: Api, source: Version, target: Version) -> Iterator[str]:
    return removals.settings(configmaps.of_kubeadm(api), configmaps.of_kube_proxy(api), source, target)


def _budgets(api: Api, nodes: Sequence[Node], moving: set[str], drain: Drain) -> Iterable[str]:
    if drain.skip:
        return ()
    return (
        filter(None, [budgets.of_lone_node(api, nodes[0])])
        if len(nodes) == 1
        else budgets.of_drains(api, moving, drain.ignore_budgets)
    )


def find(
    api: Api,
    keys: StackKeys,
    upgrades: Sequence[NodeUpgrade],
    nodes: Sequence[Node],
    *,
    paused: bool,
    drain: Drain = _USUAL,
) -> list[str]:
    """Returns warnings, and raises for what a new minor has removed. A check that gets no answer only warns.

    A paused rollout is never refused, or the refusal would keep a user from pausing it.
    """
    moving, planes = {one.node for one in upgrades}, {node.name for node in nodes if node.control_plane}
    crossing = [one for one in upgrades if one.node in planes and one.to.version.series > one.source.version.series]
    clients = {n.name: NodeClient(keys, Host(name=n.name, address=n.address)) for n in nodes if n.ready and n.address}
    unanswered: list[str] = []

    def check(subject: str, ask: _Check) -> list[str]:
        try:
            return list(ask())
        except Failure as failure:
            unanswered.append(f"the preview could not check {subject}, since {failure}")
            return []

    warning: dict[str, _Check] = {"the disruption budgets": partial(_budgets, api, nodes, moving, drain)}
    for node in nodes:
        if node.name in moving & clients.keys():
            warning[f"the free space of {node.name}"] = partial(_space, clients[node.name], node)
    refusing: dict[str, _Check] = {}
    if crossing:
        source, target = min(one.source.version for one in crossing), max(one.to.version for one in crossing)
        refusing["the cluster's flags and feature gates"] = partial(_settings, api, source, target)
        for name in sorted({one.node for one in crossing} & clients.keys()):
            refusing[f"the APIs that are used on {name}"] = partial(_apis, clients[name], target)
    with ThreadPoolExecutor(16) as pool:
        asked = [pool.map(check, checks, checks.values()) for checks in (warning, refusing)]
        warnings, refusals = ([line for lines in answers for line in lines] for answers in asked)
    if refusals and not paused:
        raise Failure("\n- ".join(["the cluster uses what the new Kubernetes no longer has:", *refusals]))
    return [*refusals, *warnings, *sorted(unanswered)]
