"""A stage gives way to the programs that import its images, and a new process ends it."""

import os
import subprocess
import sys

import pytest

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cli import upgrade
from monok8s.runtime import containerd
from monok8s.upgrade.host import stage as staging
from monok8s.upgrade.rules.journal import Stage
from support.releases import with_images
from unit.node.rig import PowerCut


class Replaced(BaseException):
    """The process is another program now."""


@pytest.fixture
def imports(rig):
    rig.staged_images = with_images("registry.k8s.io/pause:3.10").images

    def become(commands):
        raise Replaced(commands)

    with pytest.raises(Replaced) as replaced:
        staging.stage(rig.machine, rig.request(), become)
    return replaced.value.args[0]


def test_it_is_staged_only_once_the_new_process_has_pinned_the_images(rig, imports):
    (image,) = rig.staged_images.values()
    assert imports == [("ctr", "--namespace=k8s.io", "images", "import", str(paths.RUN / "staged" / image.archive))]
    assert (rig.journal.stage, rig.loaded) == (Stage.STAGING, set())
    staging.finish(rig.machine)
    assert (rig.journal.stage, rig.loaded) == (Stage.STAGED, {image.content_name})


def test_an_import_that_fails_again_fails_the_upgrade_with_its_cause(rig, imports, monkeypatch):
    def load(*_):
        raise Failure("no space left on device")

    monkeypatch.setattr(containerd, "load", load)
    with pytest.raises(Failure):
        staging.finish(rig.machine)
    assert (rig.journal.stage, rig.journal.detail) == (Stage.FAILED, "no space left on device")


def test_a_slot_that_another_try_has_left_half_written_is_not_called_staged(rig, imports, monkeypatch):
    def cut(*_):
        raise PowerCut

    monkeypatch.setitem(staging.STEPS, "write-slot", cut)
    with pytest.raises(PowerCut):
        rig.stage(attempt="2")
    staging.finish(rig.machine)
    assert rig.journal.stage is Stage.STAGING


@pytest.mark.parametrize(("status", "ran"), [(0, ["a; b", "$c"]), (1, ["a; b"])])
def test_the_imports_run_in_turn_under_the_lock_and_then_ctl_does(rig, tmp_path, monkeypatch, status, ran):
    said = tmp_path / "said"
    files.write(paths.UPGRADE_LOCK, b"")
    locked = f'flock -n "{paths.UPGRADE_LOCK}" echo free || echo locked'
    for name, end in (("ctr", status), ("ctl", 0)):
        files.write(tmp_path / name, f'#!/bin/sh\necho "$* $({locked})" >>"{said}"\nexit {end}\n', 0o755)
    files.write(tmp_path / "sync", "#!/bin/sh\n", 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "ctl")])
    monkeypatch.setattr(os, "execvp", lambda _, words: subprocess.run(words, check=True))
    upgrade._become([("ctr", "a; b"), ("ctr", "$c")])
    assert said.read_text().splitlines() == [*(f"{word} locked" for word in ran), "hop stage --imported free"]
