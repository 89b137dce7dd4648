"""build.env: what to build. Each key either takes effect, or is answered with what has taken its place."""

from collections.abc import Iterator, Mapping

from monok8s.base.errors import Failure
from monok8s.base.schema import nearest, quoted
from monok8s.model.board import Board
from monok8s_pulumi.config.checks import origin
from monok8s_pulumi.standalone import layers
from monok8s_pulumi.standalone.layers import Setting
from monok8s_pulumi.workstation import sources

FILES = (sources.ROOT / "build.env", sources.WORK / "build.env.work")
DEFAULT_BOARD = "mono-gateway"
# The keys of a stack's `image`, each with its key here.
IMAGE = {
    "flavor": "FLAVOR",
    "source": "SOURCE",
    "mirror": "MIRROR",
    "addons": "ADDONS",
    "revision": "BUILD_TAG",
    "aptProxy": "APT_PROXY",
    "repository": "IMAGE_REPOSITORY",
}
_OTHER_NAMES = {"REVISION": "BUILD_TAG"}
_NOT_IN_A_RELEASE = {
    "TAG": "names only the image of `make build-agent` and `make push-agent`; BUILD_TAG tells releases apart",
    "ALPINE_HOSTNAME": "has no effect, since one release serves every device; set MKS_HOSTNAME in each cluster.env",
    "UBOOT_VERSION": "has no effect: the U-Boot tools are built from Debian's source, and a board keeps its own U-Boot",
}
KEYS = ("BOARD", "CNI", "KUBE_VERSION", "DEVICE_TREE_TARGET", *IMAGE.values(), *_OTHER_NAMES, *_NOT_IN_A_RELEASE)

Settings = dict[str, Setting]


def merged(*lowest_first: Settings) -> Settings:
    """An empty value takes a lower layer's back."""
    settings: Settings = {}
    for layer in lowest_first:
        settings |= layer
        settings |= {key: layer[other] for other, key in _OTHER_NAMES.items() if other in layer and layer[other].value}
    return {key: setting for key, setting in settings.items() if setting.value.strip() and key not in _OTHER_NAMES}


def read(*above: Settings) -> Settings:
    return merged(*map(layers.if_present, FILES), *above)


def of_variables(variables: Mapping[str, str]) -> Settings:
    return layers.of({key: variables[key] for key in KEYS if key in variables}, layers.VARIABLES)


def value(settings: Settings, key: str) -> str:
    return settings[key].value.strip() if key in settings else ""


def board(settings: Settings) -> str:
    return value(settings, "BOARD") or DEFAULT_BOARD


def version(settings: Settings) -> str:
    return value(settings, "KUBE_VERSION") or origin.DEFAULT.bare


def image(settings: Settings) -> dict[str, object]:
    given = {name: value(settings, key) for name, key in IMAGE.items() if key in settings}
    return {name: text.replace(",", " ").split() if name == "addons" else text for name, text in given.items()}


def require_device_tree(settings: Settings, built: Board) -> None:
    wanted = value(settings, "DEVICE_TREE_TARGET").rpartition("/")[2].removesuffix(".dtb").removesuffix(".dts")
    own = [name.removesuffix(".dtb") for name in built.device_tree_names]
    if wanted and own and wanted not in own:
        raise Failure(
            f"{settings['DEVICE_TREE_TARGET'].origin}: DEVICE_TREE_TARGET is {quoted(wanted)}, and the board "
            f"{built.name} has {' or '.join(own)}; remove it, or set BOARD to a directory whose `kernel.deviceTree` "
            "names yours (docs/how-to/add-a-board.md)"
        )


def notices(settings: Settings) -> Iterator[str]:
    """One for each key that does not go into a release."""
    for key, (_, where) in settings.items():
        if key in _NOT_IN_A_RELEASE:
            yield f"{where}: {key} {_NOT_IN_A_RELEASE[key]}"
        elif key == "DEVICE_TREE_TARGET":
            yield f"{where}: {key} chooses nothing: the device tree is the `kernel.deviceTree` of BOARD"
        elif key.startswith("MKS_"):
            yield f"{where}: {key} has no effect here; put it in configs/cluster.env.work"
        elif key not in KEYS:
            guess = nearest(key, KEYS)
            pinned = "image/versions.json and the board's board.json pin every version"
            yield f"{where}: {key} is not a key, and has no effect; {f'did you mean {guess}?' if guess else pinned}"
