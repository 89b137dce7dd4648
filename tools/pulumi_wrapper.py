"""The `pulumi` on the PATH: removes the locks that a killed run left in our backend, then executes the real CLI."""

import json
import os
import signal
import sys
from pathlib import Path

from tools import places, process


def _is_stale(lock: Path) -> bool:
    try:
        holder = json.loads(lock.read_text())
        return holder["hostname"] == os.uname().nodename and not process.is_running(holder["pid"], "pulumi")
    except (OSError, ValueError, KeyError, TypeError):
        return False


def remove_stale_locks(state: Path) -> None:
    for lock in filter(_is_stale, list((state / ".pulumi/locks").rglob("*.json"))):
        lock.unlink(missing_ok=True)
        lock.with_suffix(".json.attrs").unlink(missing_ok=True)


def main() -> None:
    remove_stale_locks(places.state())
    # Python ignores these, and every process under the CLI would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(sys.argv[1], sys.argv[1:])
    except OSError as error:
        sys.exit(f"error: cannot run {sys.argv[1]}: {error.strerror}\nRun: make setup")
