import json
import os
import re
from typing import Any

from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, Word, run, run_logged
from monok8s_pulumi.build import aptproxy

# Starts the name of every image that we make. BuildKit may ask an image's registry before it looks in the engine, and
# no host can have a name in .invalid (RFC 6761).
LOCAL = "monok8s.invalid"
_BUILD_TIME = 4 * 3600


def call(*arguments: Word, stdin: bytes = b"", timeout: float = 300) -> str:
    try:
        return run("docker", *arguments, stdin=stdin, timeout=timeout).strip()
    except CommandFailure as failure:
        said = failure.output.lower()
        if "connect to the docker" in said and "permission denied" in said:
            raise Failure("you may not use the Docker engine; join the group `docker`, and log in again") from None
        if "connect to the docker" in said:
            raise Failure("no Docker engine answers; start one, or run `make setup` and `. ./activate`") from None
        raise


def inspect(kind: str, name: str) -> dict[str, Any] | None:
    try:
        found: dict[str, Any] = json.loads(call(kind, "inspect", name))[0]
    except CommandFailure as failure:
        if "no such" in failure.output.lower() or "not found" in failure.output:
            return None
        raise
    return found


def own_error(progress: list[str]) -> str:
    """What the failed step of a build said, from its line that starts with `error:` on."""
    failed = {found[1] for line in progress if (found := re.match(r"(#\d+) ERROR", line))}
    outputs = (re.match(r"(#\d+) \d+\.\d+ (.*)", line) for line in progress)
    said = "\n".join(found[2] for found in outputs if found and found[1] in failed)
    return f"\n{said}".partition("\nerror: ")[2]


def build(*arguments: Word) -> None:
    os.environ["DOCKER_BUILDKIT"] = "1"
    progress: list[str] = []
    proxy = [f"--build-arg={assignment}" for assignment in aptproxy.assignments()]
    command = ("docker", "build", "--progress=plain", *proxy, *arguments)
    try:
        run_logged(*command, timeout=_BUILD_TIME, shown=r"^#\d+ \[.* RUN ", heard=progress.append)
    except CommandFailure as failure:
        raise Failure(own_error(progress) or failure) from None
