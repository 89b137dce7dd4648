from typing import Any

from msgspec.structs import replace

from monok8s.host import files, paths
from monok8s.model.journal import Journal, Stage


def read() -> Journal | None:
    return files.load(paths.JOURNAL, Journal)


def at(stage: Stage) -> Journal | None:
    journal = read()
    return journal if journal and journal.stage is stage else None


def update(**changes: Any) -> None:
    journal = read()
    assert journal
    files.save(paths.JOURNAL, replace(journal, **changes))
