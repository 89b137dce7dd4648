"""`monok8s publish`: signs a release and lists it in a catalog, for an OSUpgrade to name."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.model import names
from monok8s.model.versions import ReleaseId
from monok8s.release import repository, signatures
from monok8s.release.rules.manifest import Catalog, CatalogEntry
from monok8s_pulumi.build import bundles
from monok8s_pulumi.build.bundles import Bundle
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.cli import release
from monok8s_pulumi.cli.commands import Arguments, Commands, add
from monok8s_pulumi.device import uploads
from monok8s_pulumi.device.ssh import Connection
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.steps import prepare
from monok8s_pulumi.steps.requests import BuilderRequest
from monok8s_pulumi.workstation import boards
from monok8s_pulumi.workstation.keys import StackKeys


def _require_own(folder: Path, keys: StackKeys) -> None:
    """A node checks each bundle, so a catalog of mixed keys would fail only in the middle of a rollout."""
    if folder.exists() and not folder.is_dir():
        raise Failure(f"{folder} is not a folder; name one")
    for bundle in (folder / entry.url for entry in repository.catalog(folder).releases if "://" not in entry.url):
        try:
            signed, signature = ((bundle / name).read_bytes() for name in (names.MANIFEST, names.SIGNATURE))
            signatures.verified(signed, signature, keys.release.public)
        except (Failure, FileNotFoundError):
            raise Failure(
                f"{folder / names.CATALOG} lists {bundle.name}, which is gone or is signed with other keys; "
                "take it out of that file, or publish into another folder"
            ) from None


def _into_folder(bundle: Bundle, folder: Path, keys: StackKeys) -> None:
    def require_room(size: int) -> None:
        if shutil.disk_usage(folder).free < size:
            raise Failure(f"{folder} has no room for {size // MIB} MiB; free some, or name another folder")

    upload = repository.Upload(manifest=bundle.signed, signature=bundle.signature)
    repository.store(folder, upload, bundle.content, keys.release.public, require_room, bundle.attached)


def _into_depot(bundle: Bundle, connection: Connection) -> None:
    held = [entry.id for entry in connection.ask(Catalog, "depot", "list").releases]
    # This drops the damaged ones.
    listed = connection.ask(Catalog, "depot", "keep", request=held).releases
    if not any((entry.id, entry.board) == (bundle.manifest.id, bundle.manifest.board) for entry in listed):
        uploads.send_bundle(bundle, connection)


def _with_published_boards(recipe: Recipe, board: str, published: Sequence[CatalogEntry]) -> Recipe:
    """Adds the built-in boards that were published from the same source and settings: an OSUpgrade names one id."""
    version, own = recipe.release.version, recipe.folders.get(board, board)
    for release_id in reversed([entry.id for entry in published if ReleaseId.parse(entry.id).version == version]):
        settings = {own if entry.board == board else entry.board for entry in published if entry.id == release_id}
        if settings <= {own, *boards.names()} and Recipe.of(version, recipe.image, settings).id == release_id:
            return Recipe.of(version, recipe.image, {own, *settings})
    return recipe


def _publish(stack: Stack, arguments: Arguments) -> None:
    if not arguments.folder and not arguments.depot:
        raise Failure("name a FOLDER that an HTTP server serves, or a device with --depot, or both")
    keys, connections = stack.keys, [stack.connection(name) for name in arguments.depot]
    if arguments.folder:
        _require_own(arguments.folder, keys)
    recipe, board = release.recipe_of(arguments)
    catalogs = [connection.ask(Catalog, "depot", "list") for connection in connections]
    catalogs += [repository.catalog(arguments.folder)] if arguments.folder else []
    recipe = _with_published_boards(recipe, board, [entry for catalog in catalogs for entry in catalog.releases])
    prepare.make_builder(BuilderRequest(recipe=recipe, boards=recipe.board_names))
    for name in recipe.board_names:
        bundle = bundles.ensure(recipe, name, keys)
        if arguments.folder:
            _into_folder(bundle, arguments.folder, keys)
            print(f"{recipe.id} for {name} is in {arguments.folder / names.CATALOG}")
        for connection in connections:
            _into_depot(bundle, connection)
            print(f"{recipe.id} for {name} is in {bundles.depot_url(connection.host.address)}/{names.CATALOG}")


def add_to(top: Commands) -> None:
    command = add(top, "publish", "build and sign a release, and add it to a catalog", _publish)
    command.add_argument("folder", nargs="?", type=Path, metavar="FOLDER", help="for any static HTTP server")
    command.add_argument("--depot", action="append", default=[], metavar="NAME", help="a device that will serve it")
    release.add_options(command)
