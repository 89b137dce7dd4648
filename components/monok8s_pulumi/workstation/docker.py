import json
import os
from typing import Any

from monok8s.host.process import CommandFailure, Word, run, run_logged
from monok8s.model.errors import Failure

_BUILD_TIME = 4 * 3600


def call(*arguments: Word, stdin: bytes = b"", timeout: float = 300) -> str:
    try:
        return run("docker", *arguments, stdin=stdin, timeout=timeout).strip()
    except CommandFailure as failure:
        if "connect to the docker" in failure.output.lower():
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


def build(*arguments: Word) -> None:
    os.environ["DOCKER_BUILDKIT"] = "1"
    run_logged("docker", "build", "--progress=plain", *arguments, timeout=_BUILD_TIME, shown=r"^#\d+ \[.* RUN ")
