"""Takes an image out of the Docker engine, for a board's architecture."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monok8s.base import files, http
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure
from monok8s_pulumi.build import docker
from monok8s_pulumi.build.fetch import downloads
from monok8s_pulumi.workstation import cache

log = logging.getLogger(__name__)
_TRANSFER_TIME = 3600
_TRANSIENT = re.compile(
    r"toomanyrequests|too many requests|connection reset|unexpected EOF|status: 50[234]"
    r"|lookup .*(i/o timeout|server misbehaving|temporary failure)",
    re.IGNORECASE,
)


def _platform_of(image: dict[str, Any]) -> str:
    return f"{image.get('Os')}/{image.get('Architecture')}"


def _has_variants(image: dict[str, Any]) -> bool:
    """Whether the image's tag covers several platforms, as it does in the containerd store only."""
    return bool(image.get("Descriptor"))


def _holds(name: str, image: dict[str, Any], platform: str) -> bool:
    if not _has_variants(image):
        return _platform_of(image) == platform
    try:
        return (
            docker.call("image", "inspect", f"--platform={platform}", "--format={{.Os}}/{{.Architecture}}", name)
            == platform
        )
    except CommandFailure:
        return False


def _pull(name: str, reference: str, platform: str) -> None:
    def attempt() -> None:
        try:
            docker.call("pull", "--quiet", f"--platform={platform}", reference, timeout=_TRANSFER_TIME)
        except CommandFailure as failure:
            kind = http.Interrupted if _TRANSIENT.search(failure.output) else Failure
            raise kind(
                f"{name} is not in the Docker engine for {platform}, and cannot be pulled "
                f"({failure.output}); correct the name, or build or load the image with --platform={platform}"
            ) from None

    log.info("pulling %s for %s", name, platform)
    downloads.retried(attempt)


def _wrong_platform(name: str, image: dict[str, Any], platform: str) -> Failure:
    return Failure(
        f"{name} is for {_platform_of(image)}, and the board needs {platform}; "
        f"build or pull it with --platform={platform}"
    )


@contextmanager
def _pulled_beside(name: str, present: dict[str, Any], platform: str) -> Iterator[None]:
    """Adds a platform to a tag that the engine holds for another, and leaves the tag as it was."""
    repository = name.rpartition(":")[0]
    if _has_variants(present):
        # By digest: a registry may have a stranger's image under the name of one that was built here.
        _pull(name, f"{repository}@{present['Descriptor']['digest']}", platform)
        yield
        return
    short = repository.removeprefix("docker.io/").removeprefix("library/")
    if not any(digest.partition("@")[0] in (repository, short) for digest in present.get("RepoDigests") or []):
        # It has not come from that registry.
        raise _wrong_platform(name, present, platform)
    try:
        # This store cannot hold one digest for two platforms.
        _pull(name, name, platform)
        yield
    finally:
        docker.call("tag", present["Id"], name)


def _save(name: str, platform: str, archive: Path) -> None:
    image = docker.inspect("image", name) or {}
    if not _holds(name, image, platform):
        raise _wrong_platform(name, image, platform)
    only = [f"--platform={platform}"] if _has_variants(image) else []
    docker.call("save", f"--output={archive}", *only, name, timeout=_TRANSFER_TIME)


def _pull_and_save(name: str, platform: str, archive: Path) -> None:
    with files.locked(cache.lock("preload")):
        present = docker.inspect("image", name)
        if present and not _holds(name, present, platform):
            with _pulled_beside(name, present, platform):
                _save(name, platform, archive)
            return
        if not present:
            _pull(name, name, platform)
        _save(name, platform, archive)


def save(name: str, architecture: str, archive: Path, key: str = "image.preload") -> None:
    """Writes the image as `docker save` does, pulling it first if the engine lacks it. An error starts with `key`."""
    try:
        _pull_and_save(name, f"linux/{architecture}", archive)
    except Failure as failure:
        raise Failure(f"{key}: {failure}") from None
