"""The machine of a user who has no Pulumi."""

import os
import shutil
from pathlib import Path

from support.lab.workstation import Workstation


def _without_pulumi(folder, scratch):
    if not Path(folder, "pulumi").exists():
        return folder
    scratch.mkdir(parents=True)
    for program in Path(folder).iterdir():
        if not program.name.startswith("pulumi"):
            (scratch / program.name).symlink_to(program)
    return str(scratch)


class Stackless(Workstation):
    def __init__(self, folder, keys):
        """A lab is named after the path of its keys, so one that outlasts `folder` finds a killed run's lab."""
        path = [_without_pulumi(each, folder / f"path/{number}") for number, each in enumerate(os.get_exec_path())]
        super().__init__(folder, "unused", MONOK8S_KEYS=str(keys), PATH=os.pathsep.join(path))
        self.keys = keys
        self.stack_file.unlink()
        self.logged("make", "setup")
        self.activate()
        self.remove_lab()

    def remove_lab(self):
        self.run("monok8s", "lab", "remove")
        shutil.rmtree(self.keys.parent, ignore_errors=True)

    def discard(self):
        self.remove_lab()
        shutil.rmtree((self.checkout / ".venv").resolve().parent)
