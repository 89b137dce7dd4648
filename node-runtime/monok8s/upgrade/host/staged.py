"""The end of a stage: loads the images of the slot that it has written.

A runtime's client takes as much memory as Python does, so this imports nothing that writing a slot needs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import run, succeeds
from monok8s.model.release import ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.runtime import runtimes
from monok8s.system.machine import Machine
from monok8s.upgrade.host import journal
from monok8s.upgrade.rules.journal import Stage

LOADING = "loading the container images"


@contextmanager
def mounted(slot: Slot) -> Iterator[tuple[Path, ReleaseInfo]]:
    directory = paths.RUN / "staged"
    directory.mkdir(exist_ok=True)
    run("mount", "-t", "erofs", "-o", "ro", paths.DISK.with_name(f"rootfs{slot}"), directory)
    try:
        if not (release := files.load(directory / paths.RELEASE.relative_to("/"), ReleaseInfo)):
            raise Failure(f"the root in slot {slot} has no {paths.RELEASE}")
        yield directory, release
    finally:
        run("umount", directory)


def unmount() -> None:
    """A stage that was killed, or that gave way to the imports, has left the slot mounted."""
    succeeds("umount", paths.RUN / "staged")


def finish(machine: Machine) -> None:
    """Ends a stage whose process gave way to the imports. One that failed is repeated here, which gives its cause."""
    with files.locked(paths.UPGRADE_LOCK):
        if not ((begun := journal.at(Stage.STAGING)) and begun.detail == LOADING):
            return
        unmount()
        with journal.recording_failure(), mounted(machine.slot.other) as (root, release):
            runtimes.load(runtimes.of(machine.release), release, root)
        journal.update(stage=Stage.STAGED, detail="")
