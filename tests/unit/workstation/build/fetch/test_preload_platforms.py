"""`image.preload` on the containerd store, which no engine here has. test_preload.py has the classic one."""

from types import SimpleNamespace

import pytest

from monok8s.base import retry
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure
from monok8s_pulumi.build import docker
from monok8s_pulumi.build.fetch import preload

APP, INDEX = "example.com/app:1", "sha256:" + "1" * 64


class Engine:
    """As Docker's API describes it: with no platform named, it answers for the workstation's."""

    def __init__(self):
        self.held, self.registry, self.busy, self.saved = {"linux/amd64"}, {}, 0, None
        self.fault = ""

    def inspect(self, *_):
        return {"Os": "linux", "Architecture": "amd64", "Id": INDEX, "Descriptor": {"digest": INDEX}}

    def call(self, *words, **_):
        platform = next((word.partition("=")[2] for word in words if word.startswith("--platform=")), "linux/amd64")
        if words[0] == "pull":
            self.busy -= 1
            if self.busy >= 0 or platform not in self.registry.get(words[-1], ()):
                raise CommandFailure(words, 1, self.fault if self.busy >= 0 else "not found")
            self.held.add(platform)
        elif platform not in self.held:
            raise CommandFailure(words, 1, "was found but does not provide the specified platform")
        elif words[0] == "save":
            self.saved = platform
        return platform


@pytest.fixture
def engine(monkeypatch, tmp_path):
    engine = Engine()
    monkeypatch.setattr(docker, "call", engine.call)
    monkeypatch.setattr(docker, "inspect", engine.inspect)
    monkeypatch.setattr(retry, "time", SimpleNamespace(sleep=lambda _: None, monotonic=lambda: 0))
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path))
    return engine


def test_a_tag_that_is_held_for_both_gives_the_boards(engine, tmp_path):
    engine.held.add("linux/arm64")
    preload.save(APP, "arm64", tmp_path / "saved")
    assert engine.saved == "linux/arm64"


@pytest.mark.parametrize("fault", ["toomanyrequests", "dial tcp: lookup a.test on 127.0.0.1:53: server misbehaving"])
def test_a_platform_that_is_missing_comes_from_the_same_index_also_after_a_passing_fault(engine, tmp_path, fault):
    engine.registry, engine.busy, engine.fault = {f"example.com/app@{INDEX}": {"linux/arm64"}}, 2, fault
    preload.save(APP, "arm64", tmp_path / "saved")
    assert engine.saved == "linux/arm64"


def test_an_image_that_was_built_here_is_not_replaced_by_a_registrys_of_that_name(engine, tmp_path):
    engine.registry = {APP: {"linux/arm64"}}
    with pytest.raises(Failure, match="build or load the image with --platform=linux/arm64"):
        preload.save(APP, "arm64", tmp_path / "saved")
    assert (engine.saved, engine.held) == (None, {"linux/amd64"})
