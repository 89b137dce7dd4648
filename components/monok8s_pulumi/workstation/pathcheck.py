"""Checks that Pulumi's steps will find this installation's `monok8s` command.

Pulumi puts the project's virtualenv on the program's PATH, but its plugins keep the shell's. A step cannot name the
command by its path, which would go into the state.
"""

import os
import shutil
import sysconfig
from contextlib import suppress
from pathlib import Path

import psutil

from monok8s.base.errors import Failure


def _path_of_pulumi() -> str | None:
    """The PATH that Pulumi was started with, or None if its language host did not start this process."""
    with suppress(psutil.Error, OSError):
        parent = psutil.Process(os.getppid())
        if parent.name().startswith("pulumi-language"):
            return parent.environ().get("PATH", os.defpath)
    return None


def check() -> str:
    """Fails if `monok8s` is not on that PATH, and returns a warning if it belongs to another virtualenv."""
    if (path := _path_of_pulumi()) is None:
        return ""
    own = Path(sysconfig.get_path("scripts")).resolve()
    fix = f"Run `. ./activate`, or put {own} first on the PATH"
    if not (found := shutil.which("monok8s", path=path)):
        raise Failure(f"each step runs `monok8s`, which is not on the PATH that pulumi was started with. {fix}")
    directory = Path(found).resolve().parent
    if directory != own and (directory.parent / "pyvenv.cfg").exists():
        return f"the steps will run {found}, which is another installation than the program's. {fix}"
    return ""
