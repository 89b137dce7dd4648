"""`ctl image`, through which a workstation loads images."""

import argparse
import sys
from functools import partial

from monok8s.base import streams
from monok8s.cli import shell
from monok8s.runtime import loaded
from monok8s.runtime.rules.loaded import Keep, Upload
from monok8s.system.machine import own_release
from monok8s.system.space import require_free

# As it arrives, as the runtime stores it, and unpacked.
_COPIES = 3


def _image(arguments: argparse.Namespace) -> None:
    release = own_release()
    if arguments.task == "list":
        shell.answer(loaded.inventory(release))
    elif arguments.task == "add":
        upload = shell.request(Upload)
        require_free(_COPIES * upload.size, upload.image.name)
        loaded.add(release, upload, iter(partial(sys.stdin.buffer.read, streams.CHUNK), b""))
    elif arguments.task == "export":
        loaded.export(release, shell.request(str), sys.stdout.buffer)
    else:
        loaded.keep(release, shell.request(Keep))


def add_to(commands: shell.Commands) -> None:
    command = shell.add(commands, "image", "for the stack: load images into the container runtime", _image)
    command.add_argument("task", choices=("list", "add", "export", "keep"))
