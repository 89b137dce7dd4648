"""`monok8s node-control`: builds and pushes the image of the agent and the controller, with no stack."""

from monok8s.base.errors import Failure
from monok8s.model.board import Architecture
from monok8s_pulumi.build import aptproxy, nodecontrol
from monok8s_pulumi.cli.commands import Arguments, Commands, add_stackless, group
from monok8s_pulumi.config.options import option
from monok8s_pulumi.config.rules import building


def _architectures(given: list[str]) -> list[Architecture]:
    names = {name.lower().removeprefix("linux/") for text in given for name in text.replace(",", " ").split()}
    if unknown := names - set(nodecontrol.ARCHITECTURES):
        raise Failure(f"--architecture: there is no image for {min(unknown)!r}; use amd64, arm64 or both")
    return [name for name in nodecontrol.ARCHITECTURES if name in names or not names]


def _chosen(arguments: Arguments, default_repository: str) -> tuple[str, list[Architecture]]:
    repository = option("--repository (IMAGE_REPOSITORY)", arguments.repository, building.repository)
    if not (repository := repository or default_repository):
        raise Failure("there is no repository to push to; give --repository (IMAGE_REPOSITORY), as in example.com/team")
    aptproxy.use(option("--apt-proxy (APT_PROXY)", arguments.apt_proxy, building.apt_proxy))
    tag = option("--tag (TAG)", arguments.tag, building.tag)
    return nodecontrol.name(repository, tag), _architectures(arguments.architecture)


def _build(arguments: Arguments) -> None:
    print(*nodecontrol.build(*_chosen(arguments, nodecontrol.LOCAL)), sep="\n")


def _push(arguments: Arguments) -> None:
    print(nodecontrol.push(*_chosen(arguments, "")))


def add_to(top: Commands) -> None:
    commands = group(top.add_parser("node-control", help="build or push the node-control image, with no stack"))
    for name, text, action in (
        ("build", "build an image for each architecture, and print their names", _build),
        ("push", "build them, push them as one image, and print its name", _push),
    ):
        command = add_stackless(commands, name, text, action)
        command.add_argument("--repository", default="", help="as image.repository; /node-control is added")
        command.add_argument("--tag", default="", help="default: a digest of the source and the pinned packages")
        command.add_argument("--architecture", action="append", default=[], help="amd64 or arm64; default: both")
        command.add_argument("--apt-proxy", default="", metavar="HOST:PORT", help="as image.aptProxy")
