"""Running and finding other programs."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tools import places
from tools.console import SetupError, say

Command = Sequence[str | Path]
PROGRESS_SECONDS = 20.0
RETRY_PAUSES = (2, 10, 30)
# How pip, uv, rattler, apt, Go and Pulumi word it.
_TRANSIENT = re.compile(
    r"too many requests|bad gateway|service unavailable|gateway time-?out|\b(429|50[234]) (http )?error"
    r"|error:? (429|50[234])\b|connection ?(reset|aborted|closed|broken)|unexpected (eof|end of file)|: eof$"
    r"|incomplete ?(read|message)|error (decoding response|reading a) body|stream error|remote end closed",
    re.IGNORECASE | re.MULTILINE,
)


def _attempt(doing: str, command: Command, env: Mapping[str, str], cwd: Path) -> str | None:
    """The end of its output, if it fails."""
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


def is_transient(output: str) -> bool:
    return bool(_TRANSIENT.search(output))


def with_retries(doing: str, attempt: Callable[[], str | None]) -> str | None:
    """`attempt` returns its output if it fails. It runs again while that tells of a busy server or a cut connection."""
    for pause in RETRY_PAUSES:
        if (output := attempt()) is None or not is_transient(output):
            return output
        say(f"{doing}: the server is busy, or the connection was cut. Trying again in {pause} s")
        time.sleep(pause)
    return attempt()


def run(
    doing: str, command: Command, fix: str, *, env: Mapping[str, str] | None = None, cwd: Path = places.ROOT
) -> None:
    """Runs a slow step that may be repeated, with a sign of life now and then. Its output is shown only if it fails."""
    say(doing)
    if (output := with_retries(doing, lambda: _attempt(doing, command, env or {}, cwd))) is not None:
        raise SetupError(f"{doing} failed:\n{output}", fix)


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
