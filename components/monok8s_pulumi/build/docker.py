"""Runs the `docker` command, and explains its common failures."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, Word, run, run_logged
from monok8s_pulumi.build import aptproxy

# The prefix of every image that we build. BuildKit may ask an image's registry before it looks in the engine, and
# no host can have a name in .invalid (RFC 6761).
LOCAL = "monok8s.invalid"
_BUILD_TIME = 4 * 3600
# Each step that runs a command, and what a long one says of its progress.
_SHOWN = r"^#\d+ (\[.* RUN |[\d.]+ progress: )"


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


def build(*arguments: Word) -> None:
    os.environ["DOCKER_BUILDKIT"] = "1"
    progress: list[str] = []
    proxy = [f"--build-arg={assignment}" for assignment in aptproxy.assignments()]
    command = ("docker", "build", "--progress=plain", *proxy, *arguments)
    try:
        run_logged(*command, timeout=_BUILD_TIME, shown=_SHOWN, heard=progress.append)
    except CommandFailure as failure:
        raise Failure(own_error(progress) or failure) from None
