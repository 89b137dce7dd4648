"""Builds media: medium.py BOARD KIND. Reads stdin, and writes a tar to stdout.

For an installer, stdin is its seed, if any. For a disk it is a flash's request on one line, and then the release.
It runs in a container and not in a build, because both hold secrets.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import boot
import loaders
import msgspec

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.base.units import GIB
from monok8s.install import flash
from monok8s.install.rules.install import FlashRequest
from monok8s.model.board import Board

PARTS = Path("/parts")
# The layout's smallest, rounded up. It fits a card that is sold as 16 GB.
_DISK_SIZE = 11 * GIB


def _disk(board: Board, kind: str, scratch: Path, out: Path) -> None:
    request = documents.decode(sys.stdin.buffer.readline(), FlashRequest, "the request")
    disk = boot.empty((out if kind == "raw" else scratch) / "disk", _DISK_SIZE)
    claim = msgspec.structs.replace(request.claim, disk=str(disk))
    flash.flash(msgspec.structs.replace(request, claim=claim), sys.stdin.buffer, board)
    if kind == "qcow2":
        run("qemu-img", "convert", "-fraw", "-Oqcow2", disk, out / "disk", timeout=900)


def main(board: Board, kind: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as out:
        if kind in ("raw", "qcow2"):
            _disk(board, kind, Path(scratch), Path(out))
        else:
            getattr(loaders.of(board), kind)(board, PARTS, sys.stdin.buffer.read(), Path(scratch), Path(out))
        names = [file.name for file in Path(out).iterdir()]
        subprocess.run(["tar", "--create", "--sparse", "--format=posix", *names], cwd=out, check=True)


if __name__ == "__main__":
    try:
        main(msgspec.json.decode(sys.argv[1], type=Board), sys.argv[2])
    except Failure as failure:
        sys.exit(str(failure))
