"""Running and finding other programs."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tools import places
from tools.console import SetupError, say

Command = Sequence[str | Path]
PROGRESS_SECONDS = 20.0


def run(
    doing: str, command: Command, fix: str, *, env: Mapping[str, str] | None = None, cwd: Path = places.ROOT
) -> None:
    """Runs a slow step, with a sign of life now and then. Its output is shown only if it fails."""
    say(doing)
    started = time.monotonic()
    with tempfile.NamedTemporaryFile() as log:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={**os.environ, **(env or {})}, cwd=cwd
        )
        while True:
            try:
                child.wait(PROGRESS_SECONDS)
                break
            except subprocess.TimeoutExpired:
                latest = last_lines(Path(log.name), 1).strip()[:100]
                say(f"{doing}: {time.monotonic() - started:.0f} s  {latest}".rstrip())
        if child.returncode:
            raise SetupError(f"{doing} failed:\n{last_lines(Path(log.name), 15)}", fix)


def last_lines(log: Path, count: int) -> str:
    return "\n".join(f"    {line}" for line in log.read_text(errors="replace").splitlines()[-count:])


def ask(command: Command, *, env: Mapping[str, str] | None = None, timeout: float = 30) -> str | None:
    """The output of a quick question, or None if the program is missing, fails or hangs."""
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


def users_programs(name: str) -> list[Path]:
    """Each `name` on the PATH, except those that a set-up put there."""
    folders = (Path(folder).absolute() for folder in os.get_exec_path())
    found = (folder / name for folder in folders if not folder.is_relative_to(places.cache()))
    return [path for path in found if path.is_file() and os.access(path, os.X_OK)]
