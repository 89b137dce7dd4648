"""The plugin's child processes. They share its process group, which the engine kills when a run ends."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import psutil

from monok8s.base import process
from tools.offline_plugins.values import ProviderError

OnLine = Callable[[str], None]

_starting = threading.Lock()
_cancelled = threading.Event()


def _read(pipe: IO[bytes], on_line: OnLine) -> None:
    for line in pipe:
        on_line(line.decode(errors="replace"))


def run(
    command: Sequence[str], *, env: Mapping[str, str], stdin: str = "", on_stdout: OnLine, on_stderr: OnLine
) -> int:
    """Runs a command, and passes on each line with its newline. Returns the exit status, or minus the signal."""
    with _starting:
        if _cancelled.is_set():
            raise ProviderError("the run was cancelled")
        try:
            child = subprocess.Popen(
                command,
                env={**os.environ, **env},
                stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except (OSError, ValueError) as error:
            raise ProviderError(f"cannot start {command[0]}: {error}") from None
    assert child.stdout and child.stderr
    with child, ThreadPoolExecutor() as pool:
        if child.stdin:
            pool.submit(process.feed, [stdin.encode()], child.stdin)
        pool.submit(_read, child.stderr, on_stderr)
        _read(child.stdout, on_stdout)
    return child.returncode


def _others_in_group() -> set[int]:
    members = set()
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if pid != os.getpid() and os.getpgid(pid) == os.getpid():
                members.add(pid)
    return members


def cancel() -> None:
    with _starting:
        _cancelled.set()
    killed: set[int] = set()
    # Repeat until none is new, since a process may fork between the listing and the kill.
    while members := _others_in_group() - killed:
        for pid in members:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= members


def lead_group() -> None:
    if os.getpgrp() != os.getpid():
        os.setpgrp()


def end_with(parent: int) -> None:
    """Waits for the engine to exit, then kills the process group, since a killed engine cannot cancel."""
    with contextlib.suppress(KeyboardInterrupt):
        while os.getppid() == parent:
            time.sleep(0.2)
    os.killpg(os.getpid(), signal.SIGKILL)
