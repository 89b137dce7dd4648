"""The key `bundle` on the real engine: going offline and back changes what is built, and nothing else."""

import pytest

from integration.components.engine import changes
from support.exports import export, recipe_of
from tools import files

PARTS = ("uboot-tools", "initramfs", "node-control", "root", "firmware")
BUILDS = ["release-builder", *(f"release-lab-{part}" for part in PARTS)]


@pytest.fixture
def offline(stack, tmp_path, monkeypatch):
    """With an empty cache, and no engine that answers."""
    monkeypatch.setitem(stack.env, "MONOK8S_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as patch:
        files.write(tmp_path / "bin/docker", "#!/bin/sh\nexit 1\n", 0o755)
        patch.setitem(stack.env, "PATH", f"{tmp_path / 'bin'}:{stack.env['PATH']}")
        yield stack, patch.undo


def test_going_offline_needs_no_engine_and_neither_way_runs_a_step_on_a_device(offline, tmp_path):
    stack, start_engine = offline
    stack.configure(bundle=str(export(tmp_path / "file", "1.33.4")))
    run = stack.run("up")
    assert (changes(run), run.ran) == ({name: ["delete"] for name in BUILDS}, [])
    assert (tmp_path / f"cache/releases/{recipe_of('1.33.4').id}-lab/manifest.json").exists()
    assert str(tmp_path) not in stack.pulumi("stack", "export", "--show-secrets")
    start_engine()
    stack.configure(bundle=None)
    assert changes(stack.run("preview")) == {name: ["create"] for name in BUILDS}


def test_a_file_for_another_version_stops_the_run_before_any_step(offline, tmp_path):
    stack, _ = offline
    stack.configure(version="1.34.3", bundle=str(export(tmp_path / "file", "1.33.4")))
    run = stack.run("up", ok=False)
    assert "bundle: " in run.text and "is for version 1.33.4, and the stack is at 1.34.3" in run.text
    assert "Traceback" not in run.text
    assert (changes(run), run.ran) == ({}, [])


def test_a_file_that_lacks_a_hop_stops_the_run_before_the_depot(offline, api, tmp_path):
    stack, _ = offline
    api.release = recipe_of("1.32.3").id
    stack.configure(version="1.34.3", bundle=str(export(tmp_path / "file")))
    run = stack.run("up", ok=False)
    assert "bundle: cp1 must pass through v1.33.4+" in run.text
    assert "Traceback" not in run.text
    assert set(run.ran) <= {"bundle"}
