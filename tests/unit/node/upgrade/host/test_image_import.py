"""A stage gives way to the programs that import its images, and a new process ends it."""

import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cli import upgrade
from monok8s.runtime import runtimes
from monok8s.upgrade.host import stage as staging
from monok8s.upgrade.host import staged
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
    staged.finish(rig.machine)
    assert (rig.journal.stage, rig.loaded) == (Stage.STAGED, {image.content_name})


def test_the_images_of_the_running_release_are_not_imported_again(rig):
    rig.staged_images = with_images("registry.k8s.io/pause:3.10").images
    machine = rig.machine._replace(release=replace(rig.machine.release, images=rig.staged_images))
    staging.stage(machine, rig.request(), lambda commands: pytest.fail(f"it ran {commands}"))
    assert rig.journal.stage is Stage.STAGED


def test_the_process_that_ends_a_stage_loads_no_client_and_no_writer():
    program = "import sys, monok8s.cli.staged; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "monok8s.runtime.runtimes" in loaded
    assert not loaded & {"ssl", "http.client", "monok8s.upgrade.host.stage"}


def test_an_import_that_fails_again_fails_the_upgrade_with_its_cause(rig, imports, monkeypatch):
    def load(*_):
        raise Failure("no space left on device")

    monkeypatch.setattr(runtimes, "load", load)
    with pytest.raises(Failure):
        staged.finish(rig.machine)
    assert (rig.journal.stage, rig.journal.detail) == (Stage.FAILED, "no space left on device")


def test_a_slot_that_another_try_has_left_half_written_is_not_called_staged(rig, imports, monkeypatch):
    def cut(*_):
        raise PowerCut

    monkeypatch.setitem(staging.STEPS, "write-slot", cut)
    with pytest.raises(PowerCut):
        rig.stage(attempt="2")
    staged.finish(rig.machine)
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
    assert said.read_text().splitlines() == [*(f"{word} locked" for word in ran), "finish-stage free"]
