"""The Makefile's test targets, with the real pytest on a few probes."""

import os
import shutil
import subprocess
import sys

import pytest

from tools import files, places
from tools.testing import suites

PROBE = """
import os, pytest
{mark}
def test_{name}():
    with open(os.environ["RAN"], "a") as ran:
        print("{name}", "parallel" if "PYTEST_XDIST_WORKER" in os.environ else "alone", file=ran)
    assert os.environ["FAILS"] != "{name}"
"""
PROBES = {
    "unit/node/test_unit.py": "",
    "unit/node/test_slow.py": "@pytest.mark.slow",
    "integration/api/test_api.py": "",
    "integration/api/test_long.py": "@pytest.mark.full",
    "e2e/test_lab.py": "",
    "e2e/test_years.py": "@pytest.mark.full",
}


@pytest.fixture
def run(tmp_path):
    """Returns the exit status, and how each test that ran did so."""
    root, ran = tmp_path / "checkout", tmp_path / "ran"
    for name, mark in PROBES.items():
        files.write(root / "tests" / name, PROBE.format(name=name.partition("test_")[2][:-3], mark=mark))
    support = ("tests/conftest.py", "tests/support/results.py", "tests/support/build/debian.py")
    for name in ("pyproject.toml", ".gitignore", *support):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(places.ROOT / name, root / name)
    (root / "tests/test_docs.py").touch()
    for arguments in (
        ("init",),
        ("-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-mA"),
    ):
        subprocess.run(["git", *arguments], cwd=root, check=True, capture_output=True)
    env = {"PATH": os.defpath, "PYTHONPATH": str(places.ROOT), "RAN": str(ran), "MONOK8S_CACHE": str(tmp_path)}

    def target(name, *options, fails=""):
        def call(*command):
            return subprocess.call([sys.executable, "-m", *command], cwd=root, env=env | {"FAILS": fails})

        ran.write_text("")
        status = suites.run(name, ["-n1", *options], call) if name else call("pytest", *options)
        return status, dict(map(str.split, ran.read_text().splitlines()))

    return target


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("test-unit", {"unit": "parallel"}),
        ("test", dict.fromkeys(("unit", "slow", "api"), "parallel")),
        ("test-lab", {"lab": "alone"}),
    ],
)
def test_each_target_runs_its_tier(run, target, expected):
    assert run(target) == (0, expected)


def test_the_full_suite_outlasts_a_failure_and_then_runs_only_what_is_left(run):
    everything = dict.fromkeys(("unit", "slow", "api", "long"), "parallel") | {"lab": "alone", "years": "alone"}
    assert run("test-full", fails="api") == (1, everything)
    assert run("test-full") == (0, {"api": "parallel"})


def test_the_lab_refuses_to_run_in_parallel(run):
    assert run(None, "-n1", "tests/e2e") == (1, {})


@pytest.mark.parametrize(("statuses", "result"), [([5, 0], 0), ([5, 5], 5), ([0, 1], 1), ([2], 2)])
def test_a_part_may_be_empty_and_an_interruption_ends_the_suite(statuses, result):
    remaining = iter(statuses)
    assert suites.run("test-full", [], lambda *_: next(remaining)) == result


def test_ci_runs_the_readmes_commands():
    commands = [line for line in (places.ROOT / ".ci/run").read_text().splitlines() if line.startswith("make")]
    assert "make test" in commands
    assert all(command in (places.ROOT / "README.md").read_text() for command in commands)
