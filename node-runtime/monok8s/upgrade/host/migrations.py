"""Runs each program in /usr/lib/monok8s/migrations/MINOR, such as 1.35, once and in the order of their names."""

import logging
import os

from monok8s.base import files, paths
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.base.process import run_logged
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
_TIMEOUT = 300


class Done(Document, frozen=True, kw_only=True):
    # Each as 1.35/name.
    migrations: tuple[str, ...] = ()


def run(machine: Machine) -> None:
    minor = "{}.{}".format(*machine.release.version.series)
    done = (files.load(paths.MIGRATIONS_DONE, Done) or Done()).migrations
    for program in sorted((paths.MIGRATIONS / minor).glob("[!.]*")):
        if (name := f"{minor}/{program.name}") in done:
            continue
        if not program.is_file() or not os.access(program, os.X_OK):
            raise Failure(f"the migration {program} is not an executable file; run `chmod +x` on it, or remove it")
        log.info("migration %s", name)
        run_logged(program, timeout=_TIMEOUT)
        # What it wrote must be on the disk before the record that it has run.
        os.sync()
        done += (name,)
        files.save(paths.MIGRATIONS_DONE, Done(migrations=done))
