"""Flashes one device with no stack."""

import logging
from ipaddress import IPv4Interface

from msgspec.structs import replace

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.base.retry import wait
from monok8s.model import clusterenv, names
from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.build import bundles
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.lab import addresses
from monok8s_pulumi.standalone import clusterconfig
from monok8s_pulumi.standalone.keyring import Keyring
from monok8s_pulumi.steps import flash, prepare
from monok8s_pulumi.steps.requests import BuilderRequest, Flashed, FlashOrder, LabDeviceRequest, LabRequest

log = logging.getLogger(__name__)
_BOOTSTRAP_TIME = 1800


def _make_in_lab(order: FlashOrder) -> None:
    node, address = order.node, order.node.network.management_cidr
    network, avoid = IPv4Interface(address).network, (node.pod_subnet, node.service_subnet)
    # The cluster that it joins may be in another lab, whose network it then shares.
    endpoint = node.api_server_endpoint if addresses.holds(network, node.api_server_endpoint) else ""
    subnet = prepare.lab_network(LabRequest(lab=order.lab, subnet=str(network), avoid=avoid, endpoint=endpoint))
    if subnet != str(network):
        raise Failure(f"the running lab has the network {subnet}; set MKS_MGMT_ADDRESS to an address in it")
    board = order.recipe.folders.get(order.board, order.board)
    request = LabDeviceRequest(lab=order.lab, name=node.name, address=address, board=board, subnet=subnet)
    made = prepare.lab_device(request)
    if made != address:
        raise Failure(f"the lab's {node.name} is at {made}; set MKS_MGMT_ADDRESS to that, or give it another name")


def differences(wanted: NodeConfig, held: NodeConfig) -> list[str]:
    """The keys in which a device's own file is not the one that was given."""

    def own(node: NodeConfig) -> NodeConfig:
        added = (names.STACK_LABEL, names.GENERATION_LABEL)
        return replace(node, node_labels={key: value for key, value in node.node_labels.items() if key not in added})

    found = clusterenv.differences(own(wanted), own(held))
    # A node may have dropped a secret that it has used.
    return [key for key, text in found.items() if text or key not in clusterconfig.SECRETS]


def _require_taken(order: FlashOrder, client: NodeClient) -> None:
    name, running, held = order.node.name, client.status().release, client.config()
    if differing := differences(order.node, held):
        raise Failure(
            f"{name} was flashed before, and keeps its own {', '.join(differing)}. Nothing was written. Edit "
            f"{paths.CLUSTER_ENV} there and run `ctl init`, or raise --generation to erase and reinstall it"
        )
    if running != order.recipe.id:
        log.warning("%s was flashed before, and keeps %s; `monok8s publish` and an OSUpgrade move it", name, running)


def _await_bootstrap(client: NodeClient) -> None:
    name, failure = client.name, ""

    def missing() -> str | None:
        nonlocal failure
        status = client.status()
        failure = status.last_failure
        return None if status.bootstrapped or failure else f"{name} is starting Kubernetes"

    wait(missing, _BOOTSTRAP_TIME, interval=2)
    if failure:
        raise Failure(f"{name} is flashed, and keeps trying to start: {failure}")


def install(keyring: Keyring, order: FlashOrder, *, no_wait: bool) -> Flashed:
    """Builds the release and flashes it. Waits for Kubernetes, if the device forms or joins a cluster by itself."""
    node = order.node
    if doubt := clusterconfig.doubt(node):
        log.warning("%s: %s", node.name, doubt)
    prepare.make_builder(BuilderRequest(recipe=order.recipe, boards=(order.board,)))
    bundles.built(order.recipe, order.board)
    if order.recipe.folder(order.board).board.emulator:
        _make_in_lab(order)
    device = flash.ensure_flashed(order)
    keyring.remember(device)
    client = NodeClient(order.keys, device.host)
    _require_taken(order, client)
    if not no_wait and (node.bootstrap_token or (node.is_control_plane and node.init_control_plane)):
        _await_bootstrap(client)
    return device
