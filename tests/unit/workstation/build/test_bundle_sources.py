"""A release comes from the cache, else from a depot, else from a build."""

import functools
import http.server
import io
import threading

import pytest

from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s.release import repository
from monok8s_pulumi.build import bundles
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from support.bundles import flipped, make_bundle
from unit.workstation.fakes import KEYS, NEW


class Built(Exception):
    pass


def ensure():
    return bundles.ensure(Recipe(id=NEW, image=ImageConfig()), "lab", KEYS, ["127.0.0.1"])


def damage(folder):
    (file,) = folder.glob("*/root.zst")
    file.write_bytes(flipped(file.read_bytes(), 100))


@pytest.fixture
def served(tmp_path, monkeypatch):
    def build(*_):
        raise Built

    bundle = make_bundle(NEW)
    upload = repository.Upload(manifest=bundle.manifest_bytes, signature=bundles.sign(bundle.manifest_bytes, KEYS))
    repository.add(tmp_path / "depot", upload, io.BytesIO(bundle.stream), KEYS.release.public, lambda _: None)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "depot")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(names, "REPOSITORY_PORT", server.server_port)
        monkeypatch.setattr(bundles, "_from_docker", build)
        monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "cache"))
        yield bundle
        server.shutdown()


def test_an_empty_cache_is_filled_from_the_depot_and_then_needs_it_no_more(served, tmp_path):
    assert b"".join(ensure().images()) == served.stream
    repository.keep(tmp_path / "depot", [], KEYS.release.public)
    assert b"".join(ensure().images()) == served.stream


def test_a_damaged_depot_leads_to_a_build(served, tmp_path):
    damage(tmp_path / "depot")
    with pytest.raises(Built):
        ensure()
    assert list((tmp_path / "cache/releases").iterdir()) == []


def test_a_damaged_cache_is_found_before_anything_is_sent(served, tmp_path):
    ensure()
    damage(tmp_path / "cache/releases")
    with pytest.raises(Failure, match=r"the cached root\.zst is damaged; delete "):
        ensure()
