"""What each of the Makefile's test targets hands to pytest."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# pytest's exit statuses.
_FAILED, _NONE_COLLECTED = 1, 5
# Each worker starts an API server of its own.
_MOST_WORKERS = 8
_OUTSIDE_THE_LAB = ("tests", "--ignore=tests/e2e")
_RESUMABLE = ("-p", "support.results")


@dataclass(frozen=True)
class Part:
    arguments: tuple[str, ...]
    is_parallel: bool


@dataclass(frozen=True)
class Suite:
    needs: str
    parts: tuple[Part, ...]


SUITES = {
    "test-unit": Suite("test", (Part(("tests/unit", "tests/test_docs.py", "-m", "not slow and not full"), True),)),
    "test": Suite("test", (Part((*_OUTSIDE_THE_LAB, "-m", "not full"), True),)),
    "test-lab": Suite("everything", (Part(("tests/e2e", "-m", "not full"), False),)),
    "test-full": Suite(
        "test-full", (Part((*_RESUMABLE, *_OUTSIDE_THE_LAB), True), Part((*_RESUMABLE, "tests/e2e"), False))
    ),
}


def _command(part: Part, options: Sequence[str]) -> list[str]:
    """Builds pytest's command. The later option wins, so the user can set the workers, except for the lab."""
    if not part.is_parallel:
        return ["pytest", *part.arguments, *options, "--numprocesses=0"]
    # One more than there are cores, since many tests wait for a server.
    workers = min((os.cpu_count() or 1) + 1, _MOST_WORKERS)
    # Whole files in their own order, so that a worker sets up a directory's shared fixtures once.
    parallel = (f"--numprocesses={workers}", "--dist=loadfile", "--no-loadscope-reorder")
    return ["pytest", *part.arguments, *parallel, *options]


def run(target: str, options: Sequence[str], call: Callable[..., int]) -> int:
    """Runs every part of the suite, even after a failed test. `-k` may select nothing in one part."""
    statuses = []
    for part in SUITES[target].parts:
        statuses.append(call(*_command(part, options)))
        if statuses[-1] not in (0, _FAILED, _NONE_COLLECTED):
            return statuses[-1]
    return _FAILED if _FAILED in statuses else min(statuses)
