"""Runs the `docker` command, and explains its common failures."""

import json
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, Word, run, run_logged
from monok8s_pulumi.build import aptproxy

log = logging.getLogger(__name__)
# The prefix of every image that we build. BuildKit may ask an image's registry before it looks in the engine, and
# no host can have a name in .invalid (RFC 6761).
LOCAL = "monok8s.invalid"
_BUILD_TIME = 4 * 3600
# A step is named only if it keeps the user waiting for this long.
SLOW_SECONDS = 10.0
# In BuildKit's plain progress, "#7 [root 2/5] RUN make" starts a step and "#7 0.31 text" is its output.
_STEP = re.compile(r"#(\d+) \[(\S+) +\d+/\d+\] RUN ")
_STEP_END = re.compile(r"#(\d+) (DONE|CACHED|ERROR|CANCELED)")
_NO_LINE = r"(?!)"
_PROGRESS = re.compile(r"#\d+ [\d.]+ progress: (.*)")


def call(*arguments: Word, stdin: bytes = b"", timeout: float = 300) -> str:
    try:
        return run("docker", *arguments, stdin=stdin, timeout=timeout).strip()
    except CommandFailure as failure:
        output = failure.output.lower()
        if "connect to the docker" in output and "permission denied" in output:
            raise Failure("you may not use the Docker engine; join the group `docker`, and log in again") from None
        if "connect to the docker" in output:
            raise Failure("no Docker engine answers; start one, or run `make setup` and `. ./activate`") from None
        raise


def inspect(kind: str, name: str) -> dict[str, Any] | None:
    """What `docker inspect` says of an object, or None if there is no such object."""
    try:
        found: dict[str, Any] = json.loads(call(kind, "inspect", name))[0]
    except CommandFailure as failure:
        if "no such" in failure.output.lower() or "not found" in failure.output:
            return None
        raise
    return found


def label(image: dict[str, Any] | None, name: str) -> str | None:
    """A label of an image that `inspect` returned."""
    return (image["Config"].get("Labels") or {}).get(name) if image else None


@contextmanager
def container(*arguments: str) -> Iterator[str]:
    """Creates a container with no network, without starting it, and removes it afterwards."""
    created = call("create", "--network=none", *arguments)
    try:
        yield created
    finally:
        call("rm", "--force", created)


def copy_out(image: str, paths: Sequence[str], target: Path) -> None:
    with container(image, "never-run") as created:
        for path in paths:
            call("cp", f"{created}:{path}", target)


def own_error(progress: list[str]) -> str:
    """Extracts the failed build step's own message: its output from the line that starts with `error:`."""
    failed = {found[1] for line in progress if (found := re.match(r"(#\d+) ERROR", line))}
    outputs = (re.match(r"(#\d+) \d+\.\d+ (.*)", line) for line in progress)
    output = "\n".join(found[2] for found in outputs if found and found[1] in failed)
    return f"\n{output}".partition("\nerror: ")[2]


@contextmanager
def following(say: Callable[[str], object]) -> Iterator[Callable[[str], None]]:
    """Yields a listener for a build's lines, which names the slow stages and passes on what they say of themselves."""
    timers: dict[str, threading.Timer] = {}

    def hear(line: str) -> None:
        # BuildKit repeats a step's line whenever its output resumes.
        if (step := _STEP.match(line)) and step[1] not in timers:
            timers[step[1]] = threading.Timer(SLOW_SECONDS, say, [f"building the stage {step[2]}"])
            timers[step[1]].start()
        elif (end := _STEP_END.match(line)) and end[1] in timers:
            timers[end[1]].cancel()
        elif progress := _PROGRESS.match(line):
            say(progress[1][:160])

    try:
        yield hear
    finally:
        for timer in timers.values():
            timer.cancel()


def build(*arguments: Word) -> None:
    os.environ["DOCKER_BUILDKIT"] = "1"
    progress: list[str] = []
    proxy = [f"--build-arg={assignment}" for assignment in aptproxy.assignments()]
    command = ("docker", "build", "--progress=plain", *proxy, *arguments)
    with following(log.info) as follow:

        def heard(line: str) -> None:
            progress.append(line)
            follow(line)

        try:
            run_logged(*command, timeout=_BUILD_TIME, shown=_NO_LINE, heard=heard)
        except CommandFailure as failure:
            raise Failure(own_error(progress) or failure) from None
