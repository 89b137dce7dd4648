"""Runs and finds other programs. It is imported before the virtualenv exists."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tools import places
from tools.console import SetupError, say

Command = Sequence[str | Path]
PROGRESS_SECONDS = 20.0
RETRY_PAUSES = (2, 10, 30)
# How pip, uv, rattler, apt, Go and Pulumi report a temporary network error.
_TRANSIENT = re.compile(
    r"too many requests|bad gateway|service unavailable|gateway time-?out|\b(429|50[234]) (http )?error"
    r"|error:? (429|50[234])\b|connection ?(reset|aborted|closed|broken)|unexpected (eof|end of file)|: eof$"
    r"|incomplete ?(read|message)|error (decoding response|reading a) body|stream error|remote end closed"
    r"|temporary failure (in name resolution|resolving)|lookup .*(i/o timeout|server misbehaving)",
    re.IGNORECASE | re.MULTILINE,
)


def _attempt(doing: str, command: Command, env: Mapping[str, str], cwd: Path) -> str | None:
    """Runs the command once. Returns the end of its output if it fails."""
    started = time.monotonic()
    with tempfile.NamedTemporaryFile() as log:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={**os.environ, **env}, cwd=cwd
        )
        while True:
            try:
                return last_lines(Path(log.name), 15) if child.wait(PROGRESS_SECONDS) else None
            except subprocess.TimeoutExpired:
                latest = last_lines(Path(log.name), 1).strip()[:100]
                say(f"{doing}: {time.monotonic() - started:.0f} s  {latest}".rstrip())


def with_retries(doing: str, attempt: Callable[[], str | None]) -> str | None:
    """Retries `attempt` after temporary network errors. It returns its output on failure, and None on success."""
    for pause in RETRY_PAUSES:
        if (output := attempt()) is None or not _TRANSIENT.search(output):
            return output
        say(f"{doing}: the server is busy, or the network has failed. Trying again in {pause} s")
        time.sleep(pause)
    return attempt()


def run(
    doing: str, command: Command, fix: str, *, env: Mapping[str, str] | None = None, cwd: Path = places.ROOT
) -> None:
    """Runs a slow step that is safe to retry, and prints progress. Its output is shown only if it fails."""
    say(doing)
    if (output := with_retries(doing, lambda: _attempt(doing, command, env or {}, cwd))) is not None:
        raise SetupError(f"{doing} failed:\n{output}", fix)


def last_lines(log: Path, count: int) -> str:
    return "\n".join(f"    {line}" for line in log.read_text(errors="replace").splitlines()[-count:])


def ask(command: Command, *, env: Mapping[str, str] | None = None, timeout: float = 30) -> str | None:
    """Runs a quick command and returns its output, or None if the program is missing, fails or hangs."""
    try:
        return subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **(env or {})},
            text=True,
            timeout=timeout,
        ).strip()
    except (OSError, subprocess.SubprocessError):
        return None


def ask_json(command: Command) -> dict[str, Any]:
    """The JSON object that a quick command prints. Empty if it prints anything else."""
    try:
        found = json.loads(ask(command) or "")
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def users_programs(name: str) -> list[Path]:
    """Finds every `name` on the PATH, except those that a set-up put there."""
    directories = (Path(directory).absolute() for directory in os.get_exec_path())
    found = (directory / name for directory in directories if not directory.is_relative_to(places.cache()))
    return [path for path in found if path.is_file() and os.access(path, os.X_OK)]


def is_running(pid: int, program: str) -> bool:
    """False only if no process has this id, or a zombie or another program is seen to have it."""
    # Nothing asks this before the virtualenv exists.
    import psutil

    try:
        os.kill(pid, 0)
        found = psutil.Process(pid)
        return found.status() != psutil.STATUS_ZOMBIE and found.name().startswith(program)
    except (ProcessLookupError, psutil.ZombieProcess):
        return False
    except (psutil.Error, OSError):
        return True
