"""`pulumi destroy` leaves devices running, so it must leave their keys too. The engine and the steps are real."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from integration.plugins.harness import Project

PROGRAM = """
import pulumi
from monok8s_pulumi.resources.keys import Keys, KeysArgs

Keys("keys", KeysArgs(imported=pulumi.Config().get_secret("keys")))
"""


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    (tmp_path / "__main__.py").write_text(PROGRAM)
    made.env["PATH"] = f"{Path(sys.prefix, 'bin')}{os.pathsep}{made.env['PATH']}"
    made.pulumi("up", "--yes", "--skip-preview")
    return made


def attempt(project, *command, **variables):
    environment = project.env | variables
    result = subprocess.run(command, cwd=project.folder, env=environment, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def keys_of(project):
    status, said = attempt(project, "monok8s", "keys", "export")
    assert status == 0, said
    return json.loads(said)


def test_the_next_up_has_the_same_keys_and_nothing_holds_them_in_the_clear(project):
    before, settings = keys_of(project), (project.folder / "Pulumi.test.yaml").read_bytes()
    assert "hostSeed" not in project.run("destroy").text
    assert keys_of(project) == before
    assert (project.folder / "Pulumi.test.yaml").read_bytes() == settings
    stored = (file for file in project.folder.rglob("*") if file.is_file() and not file.is_symlink())
    assert [file for file in stored if before["hostSeed"].encode() in file.read_bytes()] == []

    project.pulumi("stack", "rm", "--yes")
    project.pulumi("stack", "init", "test")
    assert project.run("up").outputs("keys-copy")["stdout"] == before["stackId"]
    assert keys_of(project) == before

    project.pulumi("stack", "init", "another")
    assert "has no keys yet" in attempt(project, "monok8s", "keys", "export")[1]


def test_a_destroy_that_cannot_keep_the_keys_leaves_them_in_the_state(project):
    before = keys_of(project)
    (project.folder / "backend/kept-keys").write_text("in the way")
    run = project.run("destroy", ok=False)
    assert "could not keep a copy" in run.text and "Traceback" not in run.text
    assert "keys" in run.state and keys_of(project) == before


def test_the_keys_follow_a_renamed_stack_and_are_never_silently_made_anew(project):
    before = keys_of(project)
    project.pulumi("stack", "rename", "renamed")
    project.pulumi("destroy", "--yes", "--skip-preview")
    assert keys_of(project) == before

    project.pulumi("stack", "rm", "--yes")
    other = {"PULUMI_CONFIG_PASSPHRASE": "another"}
    attempt(project, "pulumi", "stack", "init", "renamed", **other)
    status, said = attempt(project, "pulumi", "up", "--yes", "--skip-preview", **other)
    assert status and "renamed.yaml holds the keys" in said and "move the file away" in said
