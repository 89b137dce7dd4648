"""Exports a stack's releases to an offline archive, and unpacks the archive that a stack names."""

import json
import logging
from contextlib import chdir
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.model.versions import ReleaseId, Version
from monok8s_pulumi.build import archive
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ConfigError, StackConfig, parse_config
from monok8s_pulumi.kube import access
from monok8s_pulumi.operations import offline
from monok8s_pulumi.operations.stack import Stack

log = logging.getLogger(__name__)


def configuration(stack: Stack, version: str | None = None) -> StackConfig:
    """Reads and checks the stack's configuration. The working directory must be the project's."""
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


def recipe_of(config: StackConfig) -> Recipe:
    return Recipe.of(config.version, config.image, {device.board for device in config.devices.values()})


def unpack(stack: Stack) -> None:
    """Fills the cache from the archive that the key `bundle` names, if any, so that nothing has to be built."""
    if stack.setting("bundle").strip():
        with chdir(stack.project):
            config = configuration(stack)
            offline.take(offline.path_of(config.bundle), lambda: recipe_of(config), unpack=True)


def _oldest_version(stack: Stack) -> Version | None:
    try:
        nodes = access.connect(stack.kubeconfig).nodes()
    except Failure as failure:
        log.warning(
            "%s, so the file serves a new cluster, or one at most a minor behind. For an older one, give --from",
            str(failure).partition("; ")[0],
        )
        return None
    return min((node.release.version for node in nodes if node.release and node.name in stack.devices), default=None)


def _intermediate_releases(stack: Stack, recipe: Recipe, given: str | None) -> list[ReleaseId]:
    if given is None:
        return offline.stops(recipe, oldest) if (oldest := _oldest_version(stack)) else []
    try:
        return offline.stops(recipe, Version.parse(given))
    except Failure as failure:
        raise Failure(f"--from: {failure}") from None


def export(stack: Stack, file: Path, version: str | None, oldest: str | None) -> Recipe:
    """Builds and writes all that the stack needs to run `version`, and to upgrade to it from `oldest`."""
    archive.require_place(file)
    with chdir(stack.project):
        recipe = recipe_of(configuration(stack, version))
        offline.export(file, recipe, recipe.board_names, _intermediate_releases(stack, recipe, oldest))
    return recipe
