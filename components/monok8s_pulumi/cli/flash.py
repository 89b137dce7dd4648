"""`monok8s flash`: one device from its cluster.env, with no stack."""

from pathlib import Path

from monok8s.addons import registry as addons
from monok8s.base import envfile
from monok8s.base.errors import Failure
from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.cli import release
from monok8s_pulumi.cli.commands import Arguments, Commands, add
from monok8s_pulumi.config import StackConfig
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.standalone import buildenv, clusterconfig, flashing, layers, stackconfig
from monok8s_pulumi.standalone.keyring import VARIABLE, Keyring
from monok8s_pulumi.steps.requests import FlashOrder

_SPELLING = release.SPELLING | {
    "devices.any.address": "MKS_MGMT_ADDRESS",
    "devices.any.gateway": "MKS_MGMT_GATEWAY",
    "devices.any.interface": "MKS_MGMT_IFACE",
    "devices.any.disk": "--disk",
    "devices.any.encryptData": "--encrypt-data",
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
        "disk": arguments.disk,
        "encryptData": arguments.encrypt_data,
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
        disk=device.disk or recipe.folder(board).board.disk,
        generation=device.generation,
        wipe=device.wipe,
        authorized_keys=config.cluster.authorized_keys,
        depots=(),
        lab=keyring.lab.name,
        serial=device.serial,
        encrypt_data=device.encrypt_data,
    )


def _flash(stack: Stack, arguments: Arguments) -> None:
    if not isinstance(stack, Keyring):
        raise Failure(f"a stack's devices are flashed by `pulumi up`; to use none, give --keys or set {VARIABLE}")
    device = flashing.install(stack, order_of(stack, arguments), no_wait=arguments.no_wait)
    print(f"{device.host.name} runs at {device.host.address}")


def add_to(top: Commands) -> None:
    command = add(top, "flash", "install a device from its cluster.env, with --keys and no stack", _flash)
    default = release.OUT / "cluster.env"
    command.add_argument("file", nargs="?", type=Path, default=default, metavar="FILE", help="default: %(default)s")
    command.add_argument("--serial", default="", help="finds the installer wherever DHCP has put it")
    command.add_argument("--disk", default="", metavar="SERIAL", help="with UEFI, the disk to flash, of several")
    command.add_argument("--encrypt-data", action="store_true", help="with UEFI, encrypt the data partition")
    command.add_argument("--wipe", default="", metavar="FINGERPRINT", help="erase a disk that holds data")
    command.add_argument("--generation", type=int, default=1, metavar="N", help="raise it to reinstall the device")
    command.add_argument("--authorized-keys", type=Path, metavar="FILE", help="more SSH keys that may log in")
    command.add_argument("--no-wait", action="store_true", help="return before it has formed or joined its cluster")
    release.add_options(command)
