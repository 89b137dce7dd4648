"""What every step of the set-up rests on."""

import importlib.metadata
import re
import subprocess
import threading
import tomllib

import pytest
from packaging.requirements import Requirement

from tools import files, places, process, virtualenv
from tools.console import SetupError
from tools.testing import lint


def test_a_slow_step_shows_progress_and_a_failed_one_its_output_and_the_fix(monkeypatch, capsys):
    monkeypatch.setattr(process, "PROGRESS_SECONDS", 0.1)
    with pytest.raises(SetupError, match=r"Baking failed:\n +burnt\nTurn it down"):
        process.run("Baking", ["sh", "-c", "echo burnt; sleep 1; exit 1"], "Turn it down")
    assert re.search(r"Baking: \d+ s +burnt", capsys.readouterr().err)


def test_a_second_set_up_waits_for_the_first(tmp_path):
    entered = threading.Event()

    def second():
        with files.locked(tmp_path, "step"):
            entered.set()

    with files.locked(tmp_path, "step"):
        threading.Thread(target=second).start()
        assert not entered.wait(0.3)
    assert entered.wait(10)


def test_the_lock_names_no_host_and_satisfies_pyproject():
    lock = virtualenv.LOCK.read_text()
    assert "://" not in lock
    settings = tomllib.loads((places.ROOT / "pyproject.toml").read_text())
    for wanted in map(Requirement, settings["project"]["dependencies"] + settings["dependency-groups"]["dev"]):
        if wanted.marker and not wanted.marker.evaluate():
            continue
        version = importlib.metadata.version(wanted.name)
        assert version in wanted.specifier, "run `make lock`"
        assert f"\n{wanted.name.lower()}=={version} " in lock, "run `make lock`"


def test_lint_finds_shell_by_its_first_line(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    tree = {
        "init": "#!/bin/busybox sh\n",
        "tool": "#!/usr/bin/env bash\n",
        "etc/service": "#!/sbin/openrc-run\n",
        "sourced.sh": "a=1\n",
        "python": "#!/usr/bin/python3\n",
        "ignored": "#!/bin/sh\n",
        ".gitignore": "ignored\n",
    }
    for name, text in tree.items():
        files.write(tmp_path / name, text)
    found = lint.shell_scripts(tmp_path)
    assert found == {"sh": ["activate", "init", "sourced.sh"], "bash": ["tool"], "openrc-run": ["etc/service"]}
