"""A file of `monok8s bundle export`, from tiny releases in a cache of its own. No build runs."""

import pytest

from monok8s.base import files
from monok8s.model import names
from monok8s.model.versions import Version
from monok8s_pulumi.build import bundles, imagecache
from monok8s_pulumi.build.media import medium
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.operations import offline
from support.bundles import make_bundle


def recipe_of(version="1.34.3", boards=("lab",), **image):
    return Recipe.of(Version.parse(version), ImageConfig(**image), boards)


def _build(recipe, board, folder):
    bundle = make_bundle(recipe.id, board)
    for name, content in (bundle.packed | {names.MANIFEST: bundle.manifest_bytes}).items():
        files.write(folder / name, content)


def stand_in_for_docker(patch, cache):
    patch.setenv("MONOK8S_CACHE", str(cache))
    patch.setattr(bundles, "_from_docker", _build)
    patch.setattr(bundles, "ensure_image", lambda _: None)
    patch.setattr(imagecache, "save", lambda tag, out: files.write(out / imagecache.FILE, tag))
    patch.setattr(medium, "write_blanks", lambda folder, out: files.write(out / "installer.itb", folder.board.name))


def export(file, version="1.34.3", boards=("lab",), oldest=None, **image):
    recipe = recipe_of(version, boards, **image)
    with pytest.MonkeyPatch.context() as patch:
        stand_in_for_docker(patch, file.parent / "exporter")
        offline.export(file, recipe, boards, offline.stops(recipe, Version.parse(oldest)) if oldest else [])
    return file
