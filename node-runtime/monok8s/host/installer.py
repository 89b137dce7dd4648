"""The installer's PID 1: it serves SSH to the stack that its seed names, and to nobody else."""

import logging
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import NoReturn

from monok8s.host import files, paths
from monok8s.model.install import Seed

log = logging.getLogger(__name__)
SEED = Path("/seed.json")
FLASH_LOCK = paths.RUN / "flash.lock"


def _reboot(*_: object) -> None:
    os.sync()
    # The answer to the command that asked has still to leave.
    time.sleep(0.5)
    os.execvp("busybox", ["busybox", "reboot", "-f"])


def serve() -> NoReturn:
    signal.signal(signal.SIGTERM, _reboot)
    files.write(paths.INSTALLER, "")
    if seed := files.load(SEED, Seed):
        files.write(Path("/data/ssh/host_key"), seed.host_key, 0o600)
        files.write(Path("/data/ssh/authorized_keys"), seed.authorized_key + "\n", 0o600)
        Path("/run/sshd").mkdir(exist_ok=True)
        subprocess.Popen(["/usr/sbin/sshd", "-D", "-e"])
        log.info("the installer is waiting for its stack")
    else:
        log.info("the medium carries no seed, so the installer serves no SSH")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        signal.pause()


def reboot() -> None:
    with files.locked(FLASH_LOCK):
        os.kill(1, signal.SIGTERM)
