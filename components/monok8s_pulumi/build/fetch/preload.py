"""Takes an image of `image.preload` out of the Docker engine, for a board's architecture."""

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
_PASSING = re.compile(r"toomanyrequests|too many requests|connection reset|unexpected EOF|status: 50[234]", re.I)


def _platform_of(image: dict[str, Any]) -> str:
    return f"{image.get('Os')}/{image.get('Architecture')}"


def _has_variants(image: dict[str, Any]) -> bool:
    """Only the containerd store gives this field. There a tag stands for every platform, in the classic one for one."""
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
            kind = http.Interrupted if _PASSING.search(failure.output) else Failure
            raise kind(
                f"image.preload: {name} is not in the Docker engine for {platform}, and cannot be pulled "
                f"({failure.output}); correct the name, or build or load the image with --platform={platform}"
            ) from None

    log.info("pulling %s for %s", name, platform)
    downloads.retried(attempt)


def _foreign(name: str, image: dict[str, Any], platform: str) -> Failure:
    return Failure(
        f"image.preload: {name} is for {_platform_of(image)}, and the board needs {platform}; "
        f"build or pull it with --platform={platform}"
    )


@contextmanager
def _pulled_beside(name: str, held: dict[str, Any], platform: str) -> Iterator[None]:
    """Adds a platform to a tag that the engine holds for another, and leaves the tag as it was."""
    repository = name.rpartition(":")[0]
    if _has_variants(held):
        # By digest: a registry may have a stranger's image under the name of one that was built here.
        _pull(name, f"{repository}@{held['Descriptor']['digest']}", platform)
        yield
        return
    short = repository.removeprefix("docker.io/").removeprefix("library/")
    if not any(digest.partition("@")[0] in (repository, short) for digest in held.get("RepoDigests") or []):
        # It has not come from that registry.
        raise _foreign(name, held, platform)
    try:
        # This store cannot hold one digest for two platforms.
        _pull(name, name, platform)
        yield
    finally:
        docker.call("tag", held["Id"], name)


def _save(name: str, platform: str, archive: Path) -> None:
    image = docker.inspect("image", name) or {}
    if not _holds(name, image, platform):
        raise _foreign(name, image, platform)
    only = [f"--platform={platform}"] if _has_variants(image) else []
    docker.call("save", f"--output={archive}", *only, name, timeout=_TRANSFER_TIME)


def save(name: str, architecture: str, archive: Path) -> None:
    """As `docker save` writes it. What the engine lacks is pulled."""
    platform = f"linux/{architecture}"
    with files.locked(cache.lock("preload")):
        held = docker.inspect("image", name)
        if held and not _holds(name, held, platform):
            with _pulled_beside(name, held, platform):
                _save(name, platform, archive)
            return
        if not held:
            _pull(name, name, platform)
        _save(name, platform, archive)
