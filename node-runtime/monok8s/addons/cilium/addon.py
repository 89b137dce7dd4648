"""Cilium as an `Addon`."""

import argparse

from monok8s.addons import options
from monok8s.addons.addon import Addon, Target
from monok8s.addons.cilium import node, rules
from monok8s.addons.options import MANAGER
from monok8s.base import http
from monok8s.base.errors import Failure
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import Contents, Image, ReleaseInfo
from monok8s.model.versions import Version
from monok8s.model.workloads import Object

_BY_SERIES = {pin.version[1:].rpartition(".")[0]: pin for pin in rules.PINS}


def _objects(arguments: argparse.Namespace, target: Target) -> list[Object]:
    endpoint = target.endpoint()
    if arguments.namespace not in (None, rules.NAMESPACE):
        raise Failure(f"Cilium lives in {rules.NAMESPACE}; leave --namespace out")
    if not endpoint:
        raise Failure("Cilium must be told where nodes reach the API; give --server or a kubeconfig")
    if arguments.cilium_version and not arguments.pull:
        raise Failure("--cilium-version needs --pull, since a node runs its own release's Cilium; give both or neither")
    pull = _BY_SERIES.get(arguments.cilium_version, rules.PINS[0]) if arguments.pull else None
    parts = (make(endpoint, MANAGER, pull=pull) for make in (rules.operator, rules.agent))
    return [rules.config_map(MANAGER), *(manifest for part in parts for manifest in part)]


def _node_config(arguments: argparse.Namespace, _: Target) -> list[Object]:
    board = options.board(arguments.board, options.BUILT_IN / "mono-gateway")
    interfaces = options.interfaces(arguments.interface, "--interface") or [board.interface]
    config = rules.board_config(board.name, interfaces, MANAGER)
    # The context's namespace is seldom Cilium's.
    config["metadata"]["namespace"] = arguments.namespace or rules.NAMESPACE
    return [config]


class Cilium(Addon):
    name = "cilium"
    pins = {pin.name(program): digest for pin in rules.PINS for program, digest in pin.digests.items()}
    source = ("cilium/cilium", tuple(pin.version for pin in rules.PINS))
    on_boot = staticmethod(node.install)
    objects = {
        "cilium": (_objects, ("pull", "cilium_version")),
        "cilium-node-config": (_node_config, ("board", "interface")),
    }
    link_prefix = "cilium_"

    def preloaded(self, kubernetes: Version) -> tuple[str, ...]:
        return rules.pin_of(kubernetes).names

    def require_upgradable(self, running: Contents, target: Contents) -> None:
        rules.require_no_skip(running, target)

    def images(self, config: NodeConfig, release: ReleaseInfo) -> list[Image]:
        found = rules.local_images(release)
        if config.cni_plugin == self.name and not found:
            raise Failure(
                f"{release.id} has no Cilium, which is this node's pod network; build the release with `cluster.cni: "
                "cilium` or with CNI=cilium, or set MKS_CNI_PLUGIN=none and install a network yourself"
            )
        return found

    def unready(self, config: NodeConfig) -> str | None:
        # Cilium's file in /etc/cni outlives a boot, so the Node is Ready whether or not the agent runs.
        try:
            if config.cni_plugin == self.name:
                http.fetch(f"http://127.0.0.1:{rules.HEALTH_PORT}/healthz")
        except Failure:
            return "it is not healthy"
        return None

    def remove(self) -> None:
        node.remove()

    def add_options(self, create: argparse.ArgumentParser) -> None:
        text = "for nodes that lack the preloaded images"
        group = create.add_argument_group("cilium")
        group.add_argument("--pull", action="store_const", const=True, help=text)
        group.add_argument("--cilium-version", choices=_BY_SERIES, help="what --pull pulls; default: the oldest")
