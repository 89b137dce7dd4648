"""The archives of the flavor alpine, from a loopback mirror. Only the Docker engine is stood in for."""

import json
import tarfile

import pytest

from monok8s.base.errors import Failure
from monok8s.model.versions import Version
from monok8s_pulumi.build import aptproxy, docker
from monok8s_pulumi.build.fetch import lockfile
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from support.build import alpine, mirror

VERSION = Version(1, 34, 3)


@pytest.fixture
def engine(monkeypatch, tmp_path, own_lock, no_packages):
    images = {}

    def call(verb, change, archive, tag, timeout):
        with tarfile.open(archive) as tar:
            held = tar.extractfile("additions/archive.tar.gz").read()
        images[tag] = {"Config": {"Labels": dict([change.split()[1].split("=")])}, "held": held}

    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(docker, "call", call)
    monkeypatch.setattr(docker, "inspect", lambda _, tag: images.get(tag))
    return images


def fetch(content, **image):
    with mirror.serving(content) as url:
        recipe = Recipe.of(VERSION, ImageConfig(flavor="alpine", mirror=url, **image))
        recipe.ensure_additions("lab")
    return recipe.root("lab").arguments


def served(root=b"root"):
    return alpine.add_to(mirror.Content(), VERSION, "amd64", root)


def test_both_reach_the_build_and_are_locked_and_then_no_network_is_needed(engine):
    arguments = fetch(served())
    assert arguments["FLAVOR"] == "alpine"
    assert [engine[arguments[name]]["held"] for name in ("ALPINE", "CRIO")] == [b"root", alpine.crio_bundle()]
    locked = json.loads(lockfile.file().read_text())["upstream"]
    assert [digest for entry in locked.values() for digest in entry.values()] == [
        mirror.digest(b"root"),
        mirror.digest(alpine.crio_bundle()),
    ]
    engine.clear()
    assert fetch(empty := mirror.Content()) == arguments
    assert (len(engine), empty.requests) == (2, [])


def test_a_download_that_does_not_match_its_checksum_is_refused(engine):
    content = served()
    content.files[next(iter(content.files))] = b"tampered"
    with pytest.raises(Failure, match="should have the checksum"):
        fetch(content)
    assert not engine


def test_one_release_id_never_stands_for_two_archives(engine):
    fetch(served())
    lockfile.file().unlink()
    with pytest.raises(Failure, match=r"change image\.revision"):
        fetch(served(b"another"))
    assert engine[fetch(served(b"another"), revision="2")["ALPINE"]]["held"] == b"another"


def test_a_mirror_that_lacks_them_is_named(engine):
    with pytest.raises(Failure, match=r"there is no \S+minirootfs\S+; copy it to image\.mirror"):
        fetch(mirror.Content())


def test_the_flavor_counts_in_the_id_and_the_proxy_and_the_repository_do_not():
    usual = Recipe.of(VERSION, ImageConfig())
    elsewhere = Recipe.of(VERSION, ImageConfig(apt_proxy="example.com:3142", repository="example.com/team"))
    assert (elsewhere.id, elsewhere.root("lab")) == (usual.id, usual.root("lab"))
    assert Recipe.of(VERSION, ImageConfig(flavor="alpine")).id != usual.id


def test_a_recipes_proxy_goes_to_every_later_build_of_the_process(monkeypatch, no_packages):
    commands = []
    monkeypatch.setattr(aptproxy, "_chosen", "")
    monkeypatch.setattr(docker, "run_logged", lambda *command, **_: commands.append(command))
    monkeypatch.setenv("DOCKER_BUILDKIT", "1")
    docker.build("context")
    Recipe.of(VERSION, ImageConfig(apt_proxy="example.com:3142")).ensure_additions("lab")
    docker.build("context")
    assert set(commands[1]) - set(commands[0]) == {"--build-arg=http_proxy=http://example.com:3142"}
