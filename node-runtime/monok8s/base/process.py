"""The one door for subprocesses."""

import logging
import re
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from monok8s.base.errors import Failure

log = logging.getLogger(__name__)
_TOKEN = re.compile(r"\b([a-z0-9]{6})\.[a-z0-9]{16}\b")
Word = str | Path


class CommandFailure(Failure):
    def __init__(self, command: tuple[Word, ...], status: int, output: str, printed: str = "") -> None:
        # Its standard output stays out of the message, since it may hold a secret.
        self.printed = printed
        self.status, self.output = status, masked(output.strip())[-2000:]
        ending = f"was killed by signal {-status}" if status < 0 else f"ended with exit code {status}"
        super().__init__(f"`{_short(command)}` {ending}: {self.output}")


def _short(command: tuple[Word, ...]) -> str:
    return masked(" ".join(map(str, command[:4])))


def masked(text: str) -> str:
    return _TOKEN.sub(r"\1.[secret]", text)


def run(*command: Word, stdin: str | bytes = b"", timeout: float = 120) -> str:
    """Returns what the command printed. Secrets belong in `stdin`."""
    log.debug("running %s", masked(" ".join(map(str, command))))
    data = stdin.encode() if isinstance(stdin, str) else stdin
    try:
        result = subprocess.run(command, input=data, capture_output=True, timeout=timeout, check=False)
    except FileNotFoundError:
        raise Failure(f"`{command[0]}` is not on the PATH; install it") from None
    except subprocess.TimeoutExpired:
        raise Failure(f"`{_short(command)}` did not end in {timeout:.0f} s") from None
    if result.returncode:
        output, printed = (stream.decode(errors="replace") for stream in (result.stderr, result.stdout))
        raise CommandFailure(command, result.returncode, output, printed)
    return result.stdout.decode(errors="replace")


def succeeds(*command: Word) -> bool:
    try:
        run(*command)
    except CommandFailure:
        return False
    return True


def run_logged(
    *command: Word, timeout: float, shown: str = "", heard: Callable[[str], object] = lambda _: None
) -> None:
    """Logs the lines that match `shown` as they come. `heard` gets every line."""
    log.debug("running %s", masked(" ".join(map(str, command))))
    last: deque[str] = deque(maxlen=20)
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        assert process.stdout
        timer = threading.Timer(timeout, process.kill)
        timer.daemon = True
        timer.start()
        for line in process.stdout:
            last.append(line)
            heard(line)
            if line.strip() and re.search(shown, line):
                log.info("%s", masked(line.rstrip()))
        timer.cancel()
    if process.returncode:
        raise CommandFailure(command, process.returncode, "".join(last))


def feed(chunks: Iterable[bytes], pipe: IO[bytes]) -> None:
    """Closes the pipe whatever happens. A reader that leaves early has its own say on why."""
    with suppress(BrokenPipeError), pipe:
        for chunk in chunks:
            pipe.write(chunk)
