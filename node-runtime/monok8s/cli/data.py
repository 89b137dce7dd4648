"""`ctl data`: opens an encrypted data partition. It runs before `data` is mounted."""

import argparse
import logging
import os

from monok8s.base import errors
from monok8s.base.errors import Failure
from monok8s.boot import luks, tpm
from monok8s.cli import shell

log = logging.getLogger(__name__)


def _open() -> None:
    if is_encrypted := luks.is_encrypted():
        try:
            luks.open_by_tpm()
        except Failure as failure:
            log.warning("monok8s: the TPM does not open data: %s", failure)
    with errors.tolerating("lock the TPM"):
        tpm.lock()
    if is_encrypted and not luks.OPENED.exists():
        # Only here, since every boot waits for this command.
        from monok8s.install import locked

        locked.wait()


def _answer() -> None:
    from monok8s.install import locked
    from monok8s.observe import status

    match os.environ.get("SSH_ORIGINAL_COMMAND"):
        case "ctl status":
            shell.answer(status.DeviceStatus(protocol=status.PROTOCOL, locked=True))
        case "ctl data unlock":
            locked.unlock(shell.request(list[str]))
        case _:
            raise Failure("its data is locked; run `monok8s unlock`")


def _run(arguments: argparse.Namespace) -> None:
    if arguments.task == "unlock":
        raise Failure("its data is not locked")
    (_open if arguments.task == "open" else _answer)()


def add_to(commands: shell.Commands) -> None:
    command = shell.add(commands, "data", "for the initramfs and the stack: open an encrypted data partition", _run)
    command.add_argument("task", choices=("open", "answer", "unlock"))
