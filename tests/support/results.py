"""A pytest plugin that keeps each passed test by commit, outside the checkout, and leaves it out of the next run.

A module marked `ordered` counts only when all of it has passed, since its tests build on each other.
"""

import hashlib
import subprocess
from pathlib import Path

import pytest

from tools import places


def revision(root):
    """The commit, and a digest of whatever differs from it."""

    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=root, capture_output=True, check=True).stdout

    untracked = git("ls-files", "-z", "--others", "--exclude-standard").decode().split("\0")[:-1]
    changes = git("diff", "--binary", "HEAD") + b"".join(
        name.encode() + (root / name).read_bytes() for name in untracked
    )
    commit = git("rev-parse", "--short=12", "HEAD").decode().strip()
    return f"{commit}+{hashlib.sha256(changes).hexdigest()[:8]}" if changes else commit


class Results:
    def __init__(self, file: Path, *, writes: bool):
        self.file, self.writes = file, writes
        rows = (line.split("\t", 2) for line in (file.read_text().splitlines() if file.exists() else ()))
        latest = {row[2]: row[0] for row in rows if len(row) == 3}
        self.passed = {test for test, outcome in latest.items() if outcome == "passed"}
        self.reports = {}

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config, items):
        unfinished = {item.path for item in items if item.nodeid not in self.passed}

        def is_due(item):
            return item.path in unfinished if item.get_closest_marker("ordered") else item.nodeid not in self.passed

        config.hook.pytest_deselected(items=[item for item in items if not is_due(item)])
        items[:] = filter(is_due, items)

    def pytest_runtest_logreport(self, report):
        self.reports.setdefault(report.nodeid, []).append(report)
        if report.when != "teardown" or not self.writes:
            return
        phases = self.reports.pop(report.nodeid)
        outcome = next(each for each in ("failed", "skipped", "passed") if any(p.outcome == each for p in phases))
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self.file.open("a") as results:
            print(outcome, f"{sum(phase.duration for phase in phases):.1f}", report.nodeid, sep="\t", file=results)

    def pytest_sessionfinish(self, session, exitstatus):
        if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self.passed:
            session.exitstatus = pytest.ExitCode.OK

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.line(f"{len(self.passed)} tests had passed before. The results are in {self.file}")


def pytest_configure(config):
    try:
        file = places.cache() / "test-results" / f"{revision(config.rootpath)}.tsv"
    except (OSError, subprocess.CalledProcessError):
        raise pytest.UsageError("results are kept by commit, and this is no git checkout; clone it") from None
    # A parallel run's workers choose the tests, and its main process hears of every result.
    config.pluginmanager.register(Results(file, writes=not hasattr(config, "workerinput")))
