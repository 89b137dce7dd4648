"""Cilium's images, from a loopback registry to the archive that a root holds."""

import json
import runpy
import tarfile

import pytest

from monok8s.addons.cilium import rules as cilium
from monok8s.addons.cilium.addon import Cilium
from monok8s.base.errors import Failure
from monok8s_pulumi.build.fetch import pinned
from monok8s_pulumi.workstation import cache, sources
from support.build import mirror

NAME = cilium.PINS[0].name(cilium.AGENT)
PROGRAMS = {"cilium-agent": b"agent", "cilium-dbg": b"tool"}


@pytest.fixture
def registry(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "directory", lambda: tmp_path / "cache")
    content = mirror.Content()
    content.add_image(NAME, {name: mirror.small_image(name, PROGRAMS) for name in ("amd64", "arm64")})
    index = content.files.pop(f"/v2/cilium/cilium/manifests/{cilium.PINS[0].version}")
    monkeypatch.setitem(Cilium.pins, NAME, mirror.digest(index))
    content.index = f"/v2/cilium/cilium/manifests/{mirror.digest(index)}"
    content.files[content.index] = index
    with mirror.serving(content) as content.url:
        yield content


@pytest.mark.parametrize("architecture", ["amd64", "arm64"])
def test_each_board_gets_its_own_architecture_by_digest(registry, monkeypatch, tmp_path, architecture):
    pinned.save(Cilium(), NAME, architecture, registry.url, tmp_path / "saved.tar")
    monkeypatch.syspath_prepend(sources.ROOT / "image/build")
    repack = runpy.run_path(str(sources.ROOT / "image/build/archives.py"))["repack"]
    with tarfile.open(tmp_path / repack(tmp_path / "saved.tar", NAME, tmp_path)["archive"]) as tar:

        def blob(descriptor):
            return tar.extractfile(f"blobs/{descriptor['digest'].replace(':', '/')}").read()

        manifest = json.loads(blob(json.load(tar.extractfile("index.json"))["manifests"][0]))
        packed = blob(manifest["config"]), [blob(layer) for layer in manifest["layers"]]
    assert packed == mirror.small_image(architecture, PROGRAMS)


def test_an_index_that_is_not_the_pinned_one_is_refused(registry, tmp_path):
    registry.files[registry.index] += b" "
    with pytest.raises(Failure, match="cilium needs"):
        pinned.save(Cilium(), NAME, "arm64", registry.url, tmp_path / "saved.tar")
    assert not (tmp_path / "saved.tar").exists()
