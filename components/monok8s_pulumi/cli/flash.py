"""`monok8s flash`: one device from its cluster.env, with no stack."""

import logging
from ipaddress import IPv4Interface
from pathlib import Path

from msgspec.structs import replace

from monok8s.addons import registry as addons
from monok8s.base import envfile, paths
from monok8s.base.errors import Failure
from monok8s.base.retry import wait
from monok8s.model import clusterenv, names
from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.build import bundles
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.cli import release
from monok8s_pulumi.cli.commands import Arguments, Commands, add
from monok8s_pulumi.config import StackConfig
from monok8s_pulumi.device.ssh import Connection
from monok8s_pulumi.lab import addresses
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.standalone import buildenv, clusterconfig, layers, stackconfig
from monok8s_pulumi.standalone.keyring import VARIABLE, Keyring
from monok8s_pulumi.steps import flash, prepare
from monok8s_pulumi.steps.requests import BuilderRequest, FlashOrder, LabDeviceRequest, LabRequest

log = logging.getLogger(__name__)
_BOOTSTRAP_TIME = 1800
_SPELLING = release.SPELLING | {
    "devices.any.address": "MKS_MGMT_ADDRESS",
    "devices.any.gateway": "MKS_MGMT_GATEWAY",
    "devices.any.interface": "MKS_MGMT_IFACE",
    "devices.any.serial": "--serial",
    "devices.any.wipe": "--wipe",
    "devices.any.generation": "--generation",
    "cluster.podSubnet": "MKS_POD_SUBNET",
    "cluster.serviceSubnet": "MKS_SERVICE_SUBNET",
    "cluster.authorizedKeys": "--authorized-keys",
}


def _public_keys(file: Path | None) -> list[str]:
    lines = envfile.text(layers.content(file), str(file)).splitlines() if file else []
    return [line.strip() for line in lines if line.strip() and not line.lstrip().startswith("#")]


def _as_a_stack(node: NodeConfig, recipe: Recipe, board: str, arguments: Arguments) -> StackConfig:
    """A wrong address would leave a board that nothing can reach."""
    device = {
        "role": "control-plane",
        "board": recipe.folders.get(board, board),
        "address": node.network.management_cidr,
        "gateway": node.network.management_gateway,
        "interface": node.network.management_iface,
        "serial": arguments.serial,
        "wipe": arguments.wipe,
        "generation": arguments.generation,
    }
    cluster = {
        "podSubnet": node.pod_subnet,
        "serviceSubnet": node.service_subnet,
        "authorizedKeys": _public_keys(arguments.authorized_keys),
    }
    given = {key: value for key, value in device.items() if value != ""}
    stack = {"version": recipe.release.version.bare, "devices": {"any": given}, "cluster": cluster}
    return stackconfig.checked(stack | {"image": {"source": recipe.image.source}}, _SPELLING)


def _build_settings(node: NodeConfig, arguments: Arguments) -> buildenv.Settings:
    settings = buildenv.read(release.options_of(arguments))
    if addons.pod_network(node.cni_plugin):
        settings["CNI"] = layers.Setting(node.cni_plugin, str(arguments.file))
    if not (wanted := node.kubernetes_version):
        return settings
    built = settings.setdefault("KUBE_VERSION", layers.Setting(wanted, str(arguments.file)))
    if built.value.strip().lstrip("vV") != wanted.lstrip("vV"):
        raise Failure(
            f"{arguments.file} has MKS_KUBERNETES_VERSION={wanted}, and would refuse the {built.value} of "
            f"{built.origin}; make them the same, or remove one"
        )
    return settings


def order_of(keyring: Keyring, arguments: Arguments) -> FlashOrder:
    keys, node = keyring.keys, clusterconfig.read(arguments.file)
    recipe, board = release.plan(_build_settings(node, arguments))
    config = _as_a_stack(node, recipe, board, arguments)
    device = config.devices["any"]
    return FlashOrder(
        keys=keys,
        recipe=recipe,
        node=node,
        board=board,
        disk=recipe.folder(board).board.disk,
        generation=device.generation,
        wipe=device.wipe,
        authorized_keys=config.cluster.authorized_keys,
        depots=(),
        lab=keyring.lab.name,
        serial=device.serial,
    )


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


def _require_taken(order: FlashOrder, connection: Connection) -> None:
    name, running = order.node.name, connection.status().release
    held = clusterenv.parse_stored(connection.run("cat", str(paths.CLUSTER_ENV)), f"the cluster.env of {name}")
    if differing := differences(order.node, held):
        raise Failure(
            f"{name} was flashed before, and keeps its own {', '.join(differing)}. Nothing was written. Edit "
            f"{paths.CLUSTER_ENV} there and run `ctl init`, or raise --generation to erase and reinstall it"
        )
    if running != order.recipe.id:
        log.warning("%s was flashed before, and keeps %s; `monok8s publish` and an OSUpgrade move it", name, running)


def _await_bootstrap(connection: Connection) -> None:
    name, failure = connection.host.name, ""

    def missing() -> str | None:
        nonlocal failure
        status = connection.status()
        failure = status.last_failure
        return None if status.bootstrapped or failure else f"{name} is starting Kubernetes"

    wait(missing, _BOOTSTRAP_TIME, interval=2)
    if failure:
        raise Failure(f"{name} is flashed, and keeps trying to start: {failure}")


def _flash(stack: Stack, arguments: Arguments) -> None:
    if not isinstance(stack, Keyring):
        raise Failure(f"a stack's devices are flashed by `pulumi up`; to use none, give --keys or set {VARIABLE}")
    order = order_of(stack, arguments)
    node = order.node
    if doubt := clusterconfig.doubt(node):
        log.warning("%s: %s", node.name, doubt)
    prepare.make_builder(BuilderRequest(recipe=order.recipe, boards=(order.board,)))
    bundles.built(order.recipe, order.board)
    if order.recipe.folder(order.board).board.emulator:
        _make_in_lab(order)
    device = flash.ensure_flashed(order)
    stack.remember(device)
    connection = Connection(order.keys, device.host)
    _require_taken(order, connection)
    if not arguments.no_wait and (node.bootstrap_token or (node.is_control_plane and node.init_control_plane)):
        _await_bootstrap(connection)
    print(f"{node.name} runs at {device.host.address}")


def add_to(top: Commands) -> None:
    command = add(top, "flash", "install a device from its cluster.env, with --keys and no stack", _flash)
    default = release.OUT / "cluster.env"
    command.add_argument("file", nargs="?", type=Path, default=default, metavar="FILE", help="default: %(default)s")
    command.add_argument("--serial", default="", help="finds the installer wherever DHCP has put it")
    command.add_argument("--wipe", default="", metavar="FINGERPRINT", help="erase a disk that holds data")
    command.add_argument("--generation", type=int, default=1, metavar="N", help="raise it to reinstall the device")
    command.add_argument("--authorized-keys", type=Path, metavar="FILE", help="more SSH keys that may log in")
    command.add_argument("--no-wait", action="store_true", help="return before it has formed or joined its cluster")
    release.add_options(command)
