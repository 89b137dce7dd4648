"""A bundle's SBOM goes wherever the bundle does, and a bundle that has lost it still serves."""

import functools
import hashlib
import http.server
import io
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s.release import repository
from monok8s.release.rules.manifest import Attachment
from monok8s_pulumi.build import bundles
from monok8s_pulumi.operations import offline
from monok8s_pulumi.steps import prepare
from monok8s_pulumi.workstation import cache
from support.bundles import flipped, make_bundle
from support.exports import recipe_of, stand_in_for_docker
from unit.workstation.fakes import KEYS

FILE, SBOM = "sbom.cdx.json", b'{"bomFormat": "CycloneDX"}'


def build(recipe, board, folder):
    bundle = make_bundle(recipe.id, board)
    sbom = Attachment(file=FILE, file_size=len(SBOM), file_sha256=hashlib.sha256(SBOM).hexdigest())
    manifest = documents.encode(replace(bundle.manifest, sbom=sbom))
    for name, content in (bundle.packed | {names.MANIFEST: manifest, FILE: SBOM}).items():
        files.write(folder / name, content)


@pytest.fixture
def bundle(tmp_path, monkeypatch):
    stand_in_for_docker(monkeypatch, tmp_path / "cache")
    monkeypatch.setattr(bundles, "_from_docker", build)
    return bundles.ensure(recipe_of(), "lab", KEYS)


@pytest.fixture
def move(tmp_path, monkeypatch):
    """To a workstation that has an empty cache and cannot build."""

    def move():
        monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "other"))
        monkeypatch.setattr(bundles, "_from_docker", lambda *_: pytest.fail("it was built again"))

    return move


@pytest.fixture
def served(tmp_path, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "depot")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(names, "REPOSITORY_PORT", server.server_port)
        yield tmp_path / "depot"
        server.shutdown()


def upload(bundle, folder, change=lambda stream: stream):
    request = repository.Upload(manifest=bundle.signed, signature=bundle.signature)
    repository.add(folder, request, io.BytesIO(change(b"".join(bundle.images()))), KEYS.release.public, lambda _: None)


def test_it_is_sent_behind_all_that_an_earlier_release_reads(bundle):
    assert b"".join(bundle.images()) == make_bundle(bundle.manifest.id).stream + SBOM


def test_it_goes_through_a_depot_into_another_cache(bundle, served, move):
    upload(bundle, served)
    move()
    assert (bundles.ensure(recipe_of(), "lab", KEYS, ["127.0.0.1"]).folder / FILE).read_bytes() == SBOM


@pytest.mark.parametrize(
    "lose", [Path.unlink, lambda file: file.write_bytes(flipped(SBOM, 3))], ids=["gone", "changed"]
)
def test_a_depots_bundle_is_taken_without_a_right_sbom_and_can_be_passed_on(bundle, served, move, caplog, lose):
    upload(bundle, served)
    lose(*served.glob(f"*/{FILE}"))
    move()
    fetched = bundles.ensure(recipe_of(), "lab", KEYS, ["127.0.0.1"])
    assert "comes without its SBOM" in caplog.text and not (fetched.folder / FILE).exists()
    upload(fetched, other := served.with_name("second"))
    assert [entry.id for entry in repository.catalog(other).releases] == [bundle.manifest.id]


@pytest.mark.parametrize("damage", [lambda stream: stream[:-1], lambda stream: flipped(stream, -1)])
def test_a_depot_refuses_one_that_is_not_the_signed_one(bundle, tmp_path, damage):
    with pytest.raises(Failure, match=f"{FILE} is cut off or changed"):
        upload(bundle, tmp_path / "depot", damage)
    assert repository.catalog(tmp_path / "depot").releases == ()


def test_a_damaged_one_in_the_cache_is_found(bundle):
    (bundle.folder / FILE).write_bytes(flipped(SBOM, 3))
    with pytest.raises(Failure, match=f"the cached {FILE} is damaged"):
        bundles.ensure(recipe_of(), "lab", KEYS)


@pytest.mark.parametrize("has_it", [True, False])
def test_the_offline_file_carries_it_if_the_cache_has_it(bundle, tmp_path, move, has_it):
    if not has_it:
        (bundle.folder / FILE).unlink()
    offline.export(tmp_path / "file", recipe_of(), ["lab"], [])
    move()
    offline.take(tmp_path / "file", recipe_of, unpack=True)
    assert [file.read_bytes() for file in cache.release(recipe_of().id, "lab").glob(FILE)] == [SBOM] * has_it


def test_release_and_publish_write_it(stackless_run, bundle, monkeypatch):
    monkeypatch.setattr(prepare, "make_builder", lambda _: "")
    assert stackless_run("release --board lab") == 0
    assert stackless_run("publish www --board lab", MONOK8S_KEYS="keys.json") == 0
    assert [file.read_bytes() for file in (Path("out/bundle", FILE), *Path("www").glob(f"*/{FILE}"))] == [SBOM] * 2
