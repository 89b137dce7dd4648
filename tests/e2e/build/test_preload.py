"""`image.preload` for a board of another architecture, on the real engine and a loopback registry."""

import json
import secrets
import tarfile
from contextlib import suppress

import pytest

from monok8s.base.errors import Failure
from monok8s_pulumi.build import docker
from monok8s_pulumi.build.fetch import preload
from support.build import mirror
from support.lab import registry


@pytest.fixture
def name(tmp_path, monkeypatch):
    """A tag that the registry has for both architectures."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with registry.serving("127.0.0.1", "user", "password", tmp_path) as server:
        auths = {server.name: {"auth": server.authorization.removeprefix("Basic ")}}
        (tmp_path / "config.json").write_text(json.dumps({"auths": auths}))
        name, programs = f"{server.name}/app:1", {"app": secrets.token_bytes()}
        server.content.add_image(name, {one: mirror.small_image(one, programs) for one in ("amd64", "arm64")})
        yield name
        with suppress(Failure):
            docker.call("rmi", name)


def saved_architecture(name, architecture, archive):
    preload.save(name, architecture, archive)
    with tarfile.open(archive) as tar:
        (manifest,) = json.load(tar.extractfile("manifest.json"))
        return json.load(tar.extractfile(manifest["Config"]))["architecture"]


def test_each_board_gets_its_own_architecture_and_the_tag_stays_as_it_was(name, tmp_path):
    docker.call("pull", "--platform=linux/amd64", name)
    before = docker.inspect("image", name)["Id"]
    for architecture in ("arm64", "amd64"):
        assert saved_architecture(name, architecture, tmp_path / architecture) == architecture
        assert docker.inspect("image", name)["Id"] == before


def test_an_image_that_was_built_here_is_not_replaced_by_the_registrys(name, tmp_path):
    with tarfile.open(tmp_path / "empty.tar", "w"):
        pass
    docker.call("import", tmp_path / "empty.tar", name)
    before = docker.inspect("image", name)
    other = "arm64" if before["Architecture"] == "amd64" else "amd64"
    with pytest.raises(Failure, match=f"--platform=linux/{other}"):
        preload.save(name, other, tmp_path / "saved")
    assert docker.inspect("image", name)["Id"] == before["Id"]
