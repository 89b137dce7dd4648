"""Signs a release and lists it in a catalog, for an OSUpgrade to name."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.model import names
from monok8s.model.versions import ReleaseId
from monok8s.release import repository, signatures
from monok8s.release.rules.manifest import CatalogEntry
from monok8s_pulumi.build import bundles
from monok8s_pulumi.build.bundles import Bundle
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.device import uploads
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.steps import prepare
from monok8s_pulumi.steps.requests import BuilderRequest
from monok8s_pulumi.workstation import boards
from monok8s_pulumi.workstation.keys import StackKeys


def _require_own(directory: Path, keys: StackKeys) -> None:
    """A node checks each bundle, so a catalog of mixed keys would fail only in the middle of a rollout."""
    if directory.exists() and not directory.is_dir():
        raise Failure(f"{directory} is not a directory; name one")
    for bundle in (directory / entry.url for entry in repository.catalog(directory).releases if "://" not in entry.url):
        try:
            signed, signature = ((bundle / name).read_bytes() for name in (names.MANIFEST, names.SIGNATURE))
            signatures.verified(signed, signature, keys.release.public)
        except (Failure, FileNotFoundError):
            raise Failure(
                f"{directory / names.CATALOG} lists {bundle.name}, which is gone or is signed with other keys; "
                "take it out of that file, or publish into another directory"
            ) from None


def _into_directory(bundle: Bundle, directory: Path, keys: StackKeys) -> None:
    def require_room(size: int) -> None:
        if shutil.disk_usage(directory).free < size:
            raise Failure(f"{directory} has no room for {size // MIB} MiB; free some, or name another directory")

    upload = repository.Upload(manifest=bundle.signed, signature=bundle.signature)
    repository.store(directory, upload, bundle.content, keys.release.public, require_room, bundle.attached)


def _onto_node(bundle: Bundle, client: NodeClient) -> None:
    # This drops the damaged ones.
    listed = client.keep_releases(entry.id for entry in client.catalog().releases).releases
    if not any((entry.id, entry.board) == (bundle.manifest.id, bundle.manifest.board) for entry in listed):
        uploads.send_bundle(bundle, client)


def _with_published_boards(recipe: Recipe, board: str, published: Sequence[CatalogEntry]) -> Recipe:
    """Adds the built-in boards that were published from the same source and settings: an OSUpgrade names one id."""
    version, own = recipe.release.version, recipe.folders.get(board, board)
    for release_id in reversed([entry.id for entry in published if ReleaseId.parse(entry.id).version == version]):
        settings = {own if entry.board == board else entry.board for entry in published if entry.id == release_id}
        if settings <= {own, *boards.names()} and Recipe.of(version, recipe.image, settings).id == release_id:
            return Recipe.of(version, recipe.image, {own, *settings})
    return recipe


def publish(
    keys: StackKeys, recipe: Recipe, board: str, directory: Path | None, clients: Sequence[NodeClient]
) -> Iterator[tuple[Bundle, str]]:
    """Builds each board's bundle, and yields it with each catalog that lists it."""
    if directory:
        _require_own(directory, keys)
    catalogs = [client.catalog() for client in clients] + ([repository.catalog(directory)] if directory else [])
    recipe = _with_published_boards(recipe, board, [entry for catalog in catalogs for entry in catalog.releases])
    prepare.make_builder(BuilderRequest(recipe=recipe, boards=recipe.board_names))
    for name in recipe.board_names:
        bundle = bundles.ensure(recipe, name, keys)
        if directory:
            _into_directory(bundle, directory, keys)
            yield bundle, str(directory / names.CATALOG)
        for client in clients:
            _onto_node(bundle, client)
            yield bundle, f"{bundles.repository_url(client.host.address)}/{names.CATALOG}"
