"""`make test-full` goes on where it stopped."""

import os
import subprocess
import sys

import pytest

from support.lab.workstation import ROOT

TESTS = """
import os, pathlib, pytest
{mark}

@pytest.mark.parametrize("name", "abc")
def test_it(name):
    with open(os.environ["RAN"], "a") as ran:
        ran.write(name)
    if name == os.environ["KILLED_AT"]:
        os._exit(9)
    assert name != os.environ["FAILS"]
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / ".gitignore").write_text("__pycache__\n")
    (folder / "pytest.ini").write_text("[pytest]\nmarkers = ordered\n")
    (folder / "test_some.py").write_text(TESTS.format(mark=""))
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    commit(folder)
    return folder


def commit(folder):
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    for arguments in (("add", "."), (*author, "commit", "--quiet", "--allow-empty", "--message=Change")):
        subprocess.run(["git", *arguments], cwd=folder, check=True)


def run(folder, *, fails="", killed_at=""):
    """The tests that ran, and whether the run succeeded."""
    ran = folder.parent / "ran"
    ran.write_text("")
    own = {"RAN": str(ran), "FAILS": fails, "KILLED_AT": killed_at, "MONOK8S_CACHE": str(folder.parent / "cache")}
    own |= {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "support.results", "-p", "no:cacheprovider"]
    result = subprocess.run(command, cwd=folder, env=os.environ | own, capture_output=True)
    return ran.read_text(), result.returncode == 0


def test_a_killed_run_goes_on_and_a_failed_test_runs_again(project):
    assert run(project, killed_at="b") == ("ab", False)
    assert run(project, fails="b") == ("bc", False)
    assert run(project) == ("b", True)
    assert run(project) == ("", True)


def test_another_commit_or_an_edit_starts_anew(project):
    assert run(project) == ("abc", True)
    (project / "new.py").touch()
    assert run(project) == ("abc", True)
    commit(project)
    assert run(project) == ("abc", True)
    (project / "new.py").write_text("edited = True\n")
    assert run(project) == ("abc", True)


def test_an_ordered_module_runs_again_as_a_whole(project):
    (project / "test_some.py").write_text(TESTS.format(mark="pytestmark = pytest.mark.ordered"))
    assert run(project, fails="c") == ("abc", False)
    assert run(project) == ("abc", True)
    assert run(project) == ("", True)
