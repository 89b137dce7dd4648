"""Projects of an installed monok8s on the real engine. Steps, Docker and the cluster are stood in for."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from integration.components.conftest import api  # noqa: F401
from integration.components.engine import DEVICES, Checkout, changes
from integration.components.mocked import KEYS_TEXT
from monok8s_pulumi.workstation import sources
from support.build import packaging


def project(folder, venv, port):
    """What `monok8s new` writes, in the place of a checkout."""
    folder.mkdir(parents=True)
    found = Checkout(folder, port)
    settings = found.settings.read_bytes()
    for name in ("components", *sources.BUILD_DIRECTORIES):
        shutil.rmtree(folder / name)
    for name in ("Pulumi.yaml", "__main__.py", ".dockerignore"):
        (folder / name).unlink()
    packaging.call(venv / "bin/monok8s", "new", "--name=plugins", cwd=folder)
    found.settings.write_bytes(settings)
    # The stand-in for the kubernetes plugin imports tools/.
    found.env["PYTHONPATH"] = str(sources.ROOT)
    return found


@pytest.fixture(scope="module")
def first(tmp_path_factory, installed, api):  # noqa: F811
    found = project(tmp_path_factory.mktemp("first") / "project", installed["wheel"], api.server_port)
    found.configure(version="1.33.4", devices=DEVICES)
    found.pulumi("config", "set", "--secret", "keys", KEYS_TEXT)
    found.run("up")
    return found


def test_no_path_of_the_workstation_is_in_the_state(first, installed):
    stack, *resources = json.loads(first.pulumi("stack", "export", "--show-secrets"))["deployment"]["resources"]
    # It is the place of Pulumi's SDK, which these installations borrow from the checkout.
    stack.pop("sourcePosition")
    state = json.dumps([stack, *resources])
    assert '"context": ".monok8s/context"' in state
    for path in (first.folder.parent, installed["wheel"].name, sources.ROOT, "../"):
        assert str(path) not in state


def test_another_folder_installation_and_umask_preview_no_change(first, installed, tmp_path, api):  # noqa: F811
    second = project(tmp_path / "much/deeper", installed["git"], api.server_port)
    shutil.copy(first.state, second.state)
    shutil.copy(first.settings, second.settings)
    assert changes(second.run("preview")) == {}


def test_between_a_project_and_a_checkout_only_the_images_differ(first, tmp_path, api):  # noqa: F811
    checkout = Checkout(tmp_path, api.server_port)
    shutil.copy(first.state, checkout.state)
    shutil.copy(first.settings, checkout.settings)
    images = ("uboot-tools", "initramfs", "node-control", "root", "firmware")
    assert changes(checkout.run("preview")) == {f"release-lab-{name}": ["update"] for name in images}


def test_a_changed_copy_of_the_source_is_made_again(first):
    (first.folder / ".monok8s/context/image/Dockerfile").write_text("FROM scratch\n")
    (first.folder / ".monok8s/context/image/extra").touch()
    assert changes(first.run("preview")) == {}


def test_the_program_says_when_the_steps_would_not_find_its_monok8s(first, installed, monkeypatch, tmp_path):
    for name, program in {"pulumi": shutil.which("pulumi"), "docker": first.folder / "bin/docker"}.items():
        (tmp_path / name).symlink_to(program)
    monkeypatch.setitem(first.env, "PATH", f"{tmp_path}:{os.defpath}")
    run = first.run("preview", ok=False)
    assert f"or put {installed['wheel']}/bin first on the PATH" in run.text
    assert "Traceback" not in run.text
    monkeypatch.setitem(first.env, "PATH", f"{tmp_path}:{Path(sys.prefix, 'bin')}:{os.defpath}")
    assert "another installation than the program's" in first.run("preview").text


def test_the_example_runs(installed, tmp_path, api):  # noqa: F811
    example = project(tmp_path / "example", installed["wheel"], api.server_port)
    shutil.copy(sources.ROOT / "examples/fleet_in_code.py", example.folder / "__main__.py")
    example.configure(version="1.34.3", workers=2)
    run = example.run("up")
    assert run.ran.count("flash") == 3
    assert run.ran.count("join") == 2
    assert sorted(run.outputs("inventory")["data"]) == ["cp1", "w1", "w2"]
    assert [run.state[name]["provider"].split("::")[-2] for name in ("inventory", "rollout-upgrade")] == [
        "objects",
        "objects-own",
    ]
