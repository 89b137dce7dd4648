"""What `image` adds to a release's id, and how it reaches the build."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure
from monok8s.model.versions import Version
from monok8s_pulumi.build import additions, bundles, docker
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from unit.workstation.fakes import KEYS

APP = "docker.io/library/app:1"


def recipe(**image):
    return Recipe.of(Version(1, 34, 3), ImageConfig(**image))


@pytest.fixture
def motd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "files/etc/motd"
    file.parent.mkdir(parents=True)
    file.write_text("hello")
    return file


@pytest.fixture
def engine(monkeypatch, tmp_path):
    """The engine's images by name. It reaches no registry."""
    images = {}

    def call(verb, *arguments, **_):
        if verb == "import":
            with tarfile.open(arguments[0]) as tar:
                images[arguments[1]] = {"files": tar.getnames()}
        elif verb == "save":
            Path(arguments[0].removeprefix("--output=")).touch()
        elif verb == "rmi":
            del images[arguments[0]]
        else:
            raise CommandFailure(("docker", verb), 1, "no such host")

    monkeypatch.setattr(docker, "call", call)
    monkeypatch.setattr(docker, "inspect", lambda _, name: images.get(name))
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "cache"))
    return images


@pytest.mark.parametrize(
    ("key", "value"), [("overlay", "files"), ("packages", ("curl",)), ("preload", ("app:1",)), ("revision", "2")]
)
def test_each_input_changes_the_id_and_its_own_digest_alone(motd, key, value):
    plain, changed = recipe(), recipe(**{key: value})
    assert changed.id != plain.id
    differing = {
        name for name in {*plain.inputs, *changed.inputs} if plain.inputs.get(name) != changed.inputs.get(name)
    }
    assert differing == {f"image.{key}", *(["Debian's packages"] if key == "packages" else [])}
    assert {len(digest) for digest in changed.inputs.values()} == {8}
    assert json.loads(changed.root("lab").arguments["INPUTS"]) == changed.inputs


def test_order_repeats_and_spelling_do_not_count():
    assert recipe(packages=("vim", "curl", "vim"), preload=("b:1", "app:1")) == recipe(
        packages=("curl", "vim"), preload=(APP, "b:1")
    )


def test_a_program_that_skips_the_reader_is_checked_too():
    with pytest.raises(Failure, match=r"image\.packages: .* is not a Debian package"):
        recipe(packages=("curl --purge",))


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.write_text("other"),
        lambda file: file.chmod(0o755),
        lambda file: file.rename(file.with_name("issue")),
        lambda file: file.with_name(".hidden").touch(),
        lambda file: file.with_name("empty").mkdir(),
        lambda file: (file.unlink(), file.symlink_to("hello")),
    ],
    ids=["edited", "executable", "renamed", "dot-file", "folder", "link"],
)
def test_a_changed_overlay_gives_another_id_and_stops_the_planned_build(motd, change):
    planned = recipe(overlay="files")
    change(motd)
    assert recipe(overlay="files").id != planned.id
    for use in (planned.root, planned.ensure_additions):
        with pytest.raises(Failure, match=r"image\.overlay has changed"):
            use("lab")


def test_an_overlays_place_umask_times_and_git_folder_do_not_count(motd, tmp_path):
    copy = shutil.copytree("files", tmp_path / "elsewhere")
    (copy / "etc/motd").chmod(0o600)
    os.utime(copy / "etc/motd", (0, 0))
    (copy / ".git/objects").mkdir(parents=True)
    assert recipe(overlay=str(copy)).root("lab") == recipe(overlay="files").root("lab")


def test_an_empty_overlay_is_none(tmp_path):
    assert recipe(overlay=str(tmp_path)).root("lab") == recipe().root("lab")


def test_the_images_that_the_build_names_are_made(motd, engine, no_packages):
    engine[APP] = {"Os": "linux", "Architecture": "amd64"}
    planned = recipe(overlay="files", preload=("app:1",))
    planned.ensure_additions("lab")
    arguments = planned.root("lab").arguments
    assert "additions/overlay.tar" in engine[arguments["OVERLAY"]]["files"]
    assert "additions/saved.json" in engine[arguments["PRELOAD"]]["files"]
    assert recipe(preload=("app:1",), revision="2").root("lab").arguments["PRELOAD"] not in engine


def test_an_overlay_is_not_stored_under_the_tag_of_another(motd, engine):
    tag = recipe(overlay="files").root("lab").arguments["OVERLAY"]
    motd.write_text("other")
    with pytest.raises(Failure, match="has changed"):
        additions.ensure_overlay("files", tag)
    assert engine == {}


def test_a_build_during_which_an_input_changed_is_thrown_away(motd, engine, monkeypatch, no_packages):
    def build(wanted):
        engine[wanted.tag] = {"Os": "linux"}
        motd.write_text("other")

    monkeypatch.setattr(bundles, "ensure_image", build)
    planned = recipe(overlay="files")
    with pytest.raises(Failure, match="has changed"):
        bundles.ensure(planned, "lab", KEYS)
    assert planned.root_tag("lab") not in engine


@pytest.mark.parametrize(
    ("images", "words"),
    [({}, "cannot be pulled"), ({APP: {"Os": "linux", "Architecture": "arm64"}}, "the board needs linux/amd64")],
)
def test_an_image_that_is_missing_or_foreign_is_refused(engine, images, words):
    engine.update(images)
    with pytest.raises(Failure, match=f"image.preload: {APP} .*{words}"):
        recipe(preload=("app:1",)).ensure_additions("lab")
