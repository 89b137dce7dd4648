"""`monok8s bundle`: one file for a workstation with no network."""

import json
import logging
from contextlib import chdir
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.model.flavor import Flavor
from monok8s.model.versions import ReleaseId, Version
from monok8s_pulumi.build import aptproxy, archive
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.build.releaseinputs import Source
from monok8s_pulumi.cli.commands import Arguments, Commands, add, group
from monok8s_pulumi.config import ConfigError, StackConfig, parse_config
from monok8s_pulumi.operations import offline
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation import boards, kubeconfig
from monok8s_pulumi.workstation.table import aligned

log = logging.getLogger(__name__)


def _configuration(stack: Stack, version: str | None = None) -> StackConfig:
    """To be called in the project's folder."""
    listed = json.loads(stack.pulumi("config", "--json"))
    # The other secrets are checked with the rest, and tell whether the stack joins a cluster.
    if any(entry.get("secret") and not name.endswith(":keys") for name, entry in listed.items()):
        listed = json.loads(stack.pulumi("config", "--json", "--show-secrets"))
    own = {name.partition(":")[2]: entry for name, entry in listed.items() if name.startswith(f"{stack.project_name}:")}
    raw = {key: entry.get("value", "") for key, entry in own.items()} | ({"version": version} if version else {})
    try:
        return parse_config(raw, secret=[key for key, entry in own.items() if entry.get("secret")])
    except ConfigError as error:
        paths = {"version": "--kube-version"} if version else {}
        named = (mistake._replace(path=paths.get(mistake.path, mistake.path)) for mistake in error.mistakes)
        raise Failure("\n".join(map(str, named))) from None


def _recipe(config: StackConfig) -> tuple[Recipe, set[str]]:
    """With the names of its boards."""
    settings = {device.board for device in config.devices.values()}
    return Recipe.of(config.version, config.image, settings), {boards.find(text).board.name for text in settings}


def unpack(stack: Stack) -> None:
    """For a command that would otherwise build. It does nothing unless the stack names a file."""
    if stack.setting("bundle").strip():
        with chdir(stack.project):
            config = _configuration(stack)
            offline.take(offline.path_of(config.bundle), *_recipe(config), unpack=True)


def _oldest_node(stack: Stack) -> Version | None:
    try:
        nodes = kubeconfig.connect(stack.kubeconfig).nodes()
    except Failure as failure:
        log.warning(
            "%s, so the file serves a new cluster, or one at most a minor behind. For an older one, give --from",
            str(failure).partition("; ")[0],
        )
        return None
    return min((node.release.version for node in nodes if node.release and node.name in stack.devices), default=None)


def _stops(stack: Stack, recipe: Recipe, given: str | None) -> list[ReleaseId]:
    if given is None:
        return offline.stops(recipe, oldest) if (oldest := _oldest_node(stack)) else []
    try:
        return offline.stops(recipe, Version.parse(given))
    except Failure as failure:
        raise Failure(f"--from: {failure}") from None


def _export(stack: Stack, arguments: Arguments) -> None:
    file = arguments.file.resolve()
    archive.require_place(file)
    with chdir(stack.project):
        recipe, board_names = _recipe(_configuration(stack, arguments.kube_version))
        aptproxy.use(recipe.image.apt_proxy)
        offline.export(file, recipe, board_names, _stops(stack, recipe, arguments.oldest))
    _show(arguments)
    print(f"\nOn the other workstation: pulumi config set version {recipe.release.version.bare}")
    print("                          pulumi config set bundle FILE")


def _show(arguments: Arguments) -> None:
    with archive.opened(arguments.file) as file:
        file.verify()
    index = file.index
    source = Source.read()
    is_ours = index.inputs.get("monok8s") in {source.of_flavor(flavor.value)[:8] for flavor in Flavor}
    facts = [
        ["Release", index.release],
        ["Source", f"{index.inputs.get('monok8s')}, {'as in' if is_ours else 'which differs from'} this checkout"],
        ["Settings", ", ".join(sorted(key for key in index.inputs if key.startswith("image."))) or "the defaults"],
        ["Fingerprint", file.fingerprint],
    ]
    parts = [[part.kind, part.name, part.board, f"{part.size / MIB:.0f} MiB"] for part in index.parts]
    print(*aligned(facts), "", *aligned([["PART", "NAME", "FOR", "SIZE"], *parts]), sep="\n")


def add_to(top: Commands) -> None:
    commands = group(top.add_parser("bundle", help="carry a stack's releases to a workstation with no network"))
    export = add(commands, "export", "build all that the stack needs, and write it to one file", _export)
    export.add_argument("file", type=Path, metavar="FILE")
    export.add_argument("--kube-version", metavar="VERSION", help="default: the stack's `version`")
    export.add_argument(
        "--from", dest="oldest", metavar="VERSION", help="what the oldest node runs; default: as the cluster says"
    )
    text = "check such a file, and list what it holds"
    show = commands.add_parser("show", help=text, description=text)
    show.add_argument("file", type=Path, metavar="FILE")
    show.set_defaults(action=_show)
