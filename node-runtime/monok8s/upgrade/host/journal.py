"""Reads and updates the journal on the data partition."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.upgrade.rules.journal import Journal, Stage


def read() -> Journal | None:
    return files.load(paths.JOURNAL, Journal)


def at(stage: Stage) -> Journal | None:
    """The journal, if it is at this stage."""
    journal = read()
    return journal if journal and journal.stage is stage else None


def update(**changes: Any) -> None:
    journal = read()
    assert journal
    files.save(paths.JOURNAL, replace(journal, **changes))


@contextmanager
def recording_failure() -> Iterator[None]:
    """Writes an error into the journal. Any but Unreachable also fails the upgrade."""
    try:
        yield
    except Unreachable as fault:
        update(detail=str(fault))
        raise
    except (Failure, OSError) as fault:
        update(stage=Stage.FAILED, detail=str(fault))
        raise
