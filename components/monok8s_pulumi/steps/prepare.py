"""The steps before any device is touched: builds and the lab's hardware."""

from ipaddress import IPv4Network

from monok8s_pulumi.build import aptproxy, builder, bundles, docker, emulation, imagecache, nodecontrol, recipe
from monok8s_pulumi.lab import lab, qemu
from monok8s_pulumi.steps.requests import BuilderRequest, BundleRequest, LabDeviceRequest, LabRequest, PushRequest
from monok8s_pulumi.workstation import boards

# Where the command plugin puts what this resource printed last time.
PREVIOUS_OUTPUT = "PULUMI_COMMAND_STDOUT"


def make_builder(request: BuilderRequest) -> str:
    aptproxy.use(request.recipe.image.apt_proxy)
    builder.ensure()
    for architecture in sorted({request.recipe.folder(board).board.architecture for board in request.boards}):
        emulation.require(architecture)
    for board in request.boards:
        request.recipe.ensure_additions(board)
        bundles.lock_modules(request.recipe, board)
        if request.recipe.image.apt_proxy and request.recipe.folder(board).board.emulator == "qemu":
            # The lab's own steps know of no proxy.
            bundles.ensure_image(qemu.build())
    return builder.IMAGE


def bundle(request: BundleRequest) -> str:
    return bundles.ensure(request.recipe, request.board, request.keys).manifest.id


def _device_build(board: str) -> recipe.Build:
    return qemu.build() if lab.in_qemu(board) else recipe.part("lab", boards.find(lab.BOARD))


def _image(build: recipe.Build) -> str:
    bundles.ensure_image(build)
    return build.tag


def lab_network(request: LabRequest) -> str:
    wanted = IPv4Network(request.subnet) if request.subnet else None
    if request.endpoint and (shared := lab.Lab(request.lab).network_to_join(request.endpoint, wanted)):
        return str(shared)
    # Either image can read the host's firewall. The release has built or unpacked the larger one if a device needs it.
    larger = _device_build(lab.BOARD)
    image = larger.tag if docker.inspect("image", larger.tag) or imagecache.load(larger.tag) else _image(qemu.build())
    return str(lab.Lab(request.lab).create_network(wanted, list(map(IPv4Network, request.avoid)), image))


def lab_device(request: LabDeviceRequest) -> str:
    image = _image(_device_build(request.board))
    subnet = IPv4Network(request.subnet) if request.subnet else None
    own = lab.Lab(request.lab)
    return own.create_device(request.name, request.address, request.reserved, image, request.board, subnet)


def lab_remove_network(request: LabRequest) -> None:
    lab.Lab(request.lab).remove()


def lab_remove_device(request: LabDeviceRequest) -> None:
    lab.Lab(request.lab).remove_device(request.name)


def push_node_control(request: PushRequest) -> str:
    aptproxy.use(request.apt_proxy)
    return nodecontrol.push(request.image)
