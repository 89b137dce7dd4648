"""What holds for every test: the tools that the set-up fetched, a time limit, and no skip for a missing tool in CI."""

import os
import tempfile
from pathlib import Path

import pytest

from monok8s_pulumi.build.debian import apt, images
from monok8s_pulumi.build.fetch import lockfile
from support.build.debian import Debian, pin_stand_ins
from tools.testing import testtools

LAB = Path(__file__).parent / "e2e"
# A lab test may have to build a kernel first. The limit of the others is in pyproject.toml.
LAB_SECONDS = 90 * 60

# Before collection, since modules look for their tools as they are imported.
os.environ["PATH"] = testtools.search_path()

# No test leaves a lock file in the checkout. Only the lab's tests pin real packages.
_LOCKS = tempfile.TemporaryDirectory(prefix="monok8s-locks-")
REAL_LOCK, STAND_IN_LOCK = (f"{_LOCKS.name}/{name}.json" for name in ("real", "stand-in"))
os.environ[lockfile.VARIABLE] = STAND_IN_LOCK
pin_stand_ins()


@pytest.fixture(autouse=True)
def debian(request, monkeypatch):
    if request.path.is_relative_to(LAB):
        return None
    monkeypatch.setattr(apt, "archive", (stand_in := Debian()).archive)
    return stand_in


@pytest.fixture
def own_lock(monkeypatch, tmp_path):
    """An empty project as the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(lockfile.VARIABLE, str(tmp_path / lockfile.NAME))
    return tmp_path / lockfile.NAME


@pytest.fixture
def no_packages(monkeypatch):
    """For a test of a build's other inputs."""
    monkeypatch.setattr(images, "ensure", lambda _: None)


def pytest_unconfigure():
    _LOCKS.cleanup()


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(LAB) and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(LAB_SECONDS))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    os.environ[lockfile.VARIABLE] = REAL_LOCK if item.path.is_relative_to(LAB) else STAND_IN_LOCK
    if item.path.is_relative_to(LAB) and hasattr(item.config, "workerinput"):
        pytest.fail("The lab's tests share one Docker engine, so they cannot run in parallel. Drop -n.", pytrace=False)


def _fail_if_missing_in_ci(report):
    """The reason of a skip starts with "needs" when the machine lacks something."""
    if os.environ.get("CI") == "true" and report.skipped and isinstance(report.longrepr, tuple):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason.startswith("needs "):
            report.outcome = "failed"
            report.longrepr = (
                f"This test {reason}, and in CI that is a failure. tools/testing/testtools.py fetches programs."
            )
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_missing_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_missing_in_ci((yield))
