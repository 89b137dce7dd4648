"""`monok8s release`: builds into out/, with no stack. `flash` and `publish` share its options."""

import argparse
import logging
from pathlib import Path

from monok8s_pulumi.build import export
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.cli.commands import Arguments, Commands, add_stackless
from monok8s_pulumi.config.checks import origin
from monok8s_pulumi.standalone import buildenv, layers, stackconfig
from monok8s_pulumi.workstation import boards

log = logging.getLogger(__name__)
OUT = Path("out")
# Each option's key in build.env, its path in a stack, its placeholder and its help.
_OPTIONS = {
    "board": ("BOARD", "devices.any.board", "BOARD", f"a name or a directory; default: {buildenv.DEFAULT_BOARD}"),
    "kube-version": ("KUBE_VERSION", "version", "VERSION", f"default: {origin.DEFAULT.bare}"),
    "cni": ("CNI", "cluster.cni", "NAME", "the pod network, whose images go into the release"),
    "flavor": ("FLAVOR", "image.flavor", "NAME", "as image.flavor"),
    "source": ("SOURCE", "image.source", "SOURCE", "as image.source"),
    "mirror": ("MIRROR", "image.mirror", "URL", "as image.mirror"),
    "revision": ("BUILD_TAG", "image.revision", "TEXT", "as image.revision"),
    "apt-proxy": ("APT_PROXY", "image.aptProxy", "HOST:PORT", "as image.aptProxy"),
}
SPELLING = {path: f"--{name} ({key})" for name, (key, path, *_) in _OPTIONS.items()} | {
    "image.repository": "IMAGE_REPOSITORY"
}


def add_options(command: argparse.ArgumentParser) -> None:
    options = command.add_argument_group("the release", "These override build.env and build.env.work.")
    for name, (_, _, placeholder, text) in _OPTIONS.items():
        options.add_argument(f"--{name}", metavar=placeholder, help=text)


def options_of(arguments: Arguments) -> buildenv.Settings:
    given = {key: getattr(arguments, name.replace("-", "_")) for name, (key, *_) in _OPTIONS.items()}
    return layers.of({key: value for key, value in given.items() if value}, "the options")


def plan(settings: buildenv.Settings) -> tuple[Recipe, str]:
    """The release and its board's name. The settings are read as a stack of one device, to get that stack's id."""
    device = {"role": "control-plane", "board": buildenv.board(settings), "address": "192.168.0.10/24"}
    stack = {"version": buildenv.version(settings), "devices": {"any": device}, "image": buildenv.image(settings)}
    config = stackconfig.checked(stack | {"cluster": {"cni": buildenv.value(settings, "CNI")}}, SPELLING)
    setting = config.devices["any"].board
    board = boards.find(setting).board
    buildenv.require_device_tree(settings, board)
    for notice in buildenv.notices(settings):
        log.warning("%s", notice)
    return Recipe.of(config.version, config.image, [setting]), board.name


def recipe_of(arguments: Arguments) -> tuple[Recipe, str]:
    return plan(buildenv.read(options_of(arguments)))


def build(recipe: Recipe, board: str) -> None:
    made = export.write(recipe, board, OUT)
    print(f"{recipe.id} for {board} is in {OUT}/: {', '.join(made)}")
    if recipe.folder(board).board.has_bootloader:
        print("This installer has no seed and serves no SSH. `monok8s media` makes one that can be flashed through.")


def add_to(top: Commands) -> None:
    text = "build a release, its parts and an installer into out/, with no stack"
    command = add_stackless(top, "release", text, lambda arguments: build(*recipe_of(arguments)))
    add_options(command)
