"""Implements `runtimes.Runtime` for containerd."""

import base64
import json
import logging
import os
import re
import signal
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run
from monok8s.base.retry import attempts, wait
from monok8s.model.flavor import Flavor
from monok8s.model.release import PRELOADED, Image, ReleaseInfo
from monok8s.runtime.rules.containers import Container
from monok8s.system import services

log = logging.getLogger(__name__)
SERVICE = Flavor.DEBIAN.runtime
SOCKET = Flavor.DEBIAN.cri_socket
# The kubelet's garbage collector must leave these alone: the node cannot pull them again.
_PINNED = "io.cri-containerd.pinned=pinned"
# The CRI plugin's record of a container. A sandbox has none.
_METADATA = "io.cri-containerd.container.metadata"
# containerd uses this number whatever the C library.
_SIGRTMIN = 34
_CTR = ("ctr", "--namespace=k8s.io")


def _ctr(*arguments: str | Path, timeout: float = 900) -> str:
    return run(*_CTR, *arguments, timeout=timeout)


def _table(kind: str) -> list[list[str]]:
    return [line.split() for line in _ctr(kind, "list").splitlines()[1:]]


def _digests() -> dict[str, str]:
    return {row[0]: row[2] for row in _table("images")}


def start() -> None:
    services.start(SERVICE)
    wait(lambda: None if _ctr("version") else "containerd", 60, interval=0.1, quiet=True)


def importing(archive: Path, name: str) -> tuple[str, ...]:
    return (*_CTR, "images", "import", str(archive))


def pin(names: Iterable[str]) -> None:
    pinned = {row[0] for row in _table("images") if _PINNED in row[-1].split(",")}
    for name in set(names) - pinned:
        _ctr("images", "label", name, _PINNED)


def tag(images: list[Image]) -> None:
    digests = _digests()
    for image in images:
        if image.name not in digests or digests[image.name] != digests.get(image.content_name):
            _ctr("images", "tag", "--force", image.content_name, image.name)


def missing(names: Iterable[str]) -> list[str]:
    present = _ctr("images", "check", "--quiet").split()
    return [name for name in names if name not in present]


def _names(*filters: str) -> list[str]:
    return _ctr("images", "list", "--quiet", *filters).split()


def prune(release: ReleaseInfo, also_kept: Iterable[str]) -> None:
    """Deletes the images of earlier releases. A slot that boots again reloads its own."""
    in_use = {*release.by_content, *(row[1] for row in _table("containers")), *also_kept}
    dropped: list[str] = []
    for content in (name for name in _names() if name.startswith(PRELOADED) and name not in in_use):
        # A content name ends in the start of its digest. The full table would take ctr more memory.
        names = _names(f'target.digest~="^sha256:{content.rpartition(":")[2]}"')
        if in_use.isdisjoint(names):
            log.info("dropping %s, of an earlier release", content)
            # The content's name goes last, since it is how the others are found.
            dropped += [*(name for name in names if name != content), content]
    if dropped:
        _ctr("images", "delete", "--sync", *dict.fromkeys(dropped))


def blobs() -> list[str]:
    return _ctr("content", "list", "--quiet").split()


def add(image: Image) -> None:
    _ctr("images", "import", image.archive)
    os.sync()
    # A tag copies the labels, and only the content's name may be pinned.
    _ctr("images", "label", image.content_name, _PINNED.partition("=")[0] + "=")
    _ctr("images", "tag", "--force", image.content_name, image.name)
    _ctr("images", "label", image.content_name, _PINNED)


def unpin(images: Sequence[Image]) -> None:
    if images:
        _ctr("images", "delete", *(image.content_name for image in images))


def export(name: str, archive: Path) -> None:
    _ctr("images", "export", archive, name)


def _container(identity: str, pid: int) -> Container | None:
    try:
        info = json.loads(_ctr("containers", "info", identity, timeout=30))
    except CommandFailure:
        # It has been removed since it was listed.
        return None
    if not (extension := (info.get("Extensions") or {}).get(_METADATA)):
        return None
    record = json.loads(base64.b64decode(extension["value"]))["Metadata"]
    return Container.of(identity, pid, record["Config"], info.get("Spec") or {}, record.get("StopSignal", ""))


def containers(*, ended: bool = False) -> list[Container]:
    tasks = (line.split() for line in _ctr("tasks", "list", timeout=30).splitlines()[1:])
    pids = {row[0]: int(row[1]) for row in tasks if row[2] == "RUNNING"}
    listed = _ctr("containers", "list", "--quiet", timeout=30).split() if ended else list(pids)
    with ThreadPoolExecutor(4) as pool:
        return list(filter(None, pool.map(lambda identity: _container(identity, pids.get(identity, 0)), listed)))


def execute(container: Container, command: Sequence[str], seconds: float) -> None:
    _ctr("tasks", "exec", f"--exec-id=monok8s-{os.getpid()}", container.id, *command, timeout=seconds)


def _signal(name: str) -> int:
    """An image's STOPSIGNAL, such as SIGQUIT, INT, 3 or SIGRTMIN+3."""
    bare = name.upper().removeprefix("SIG")
    if real_time := re.fullmatch(r"RTMIN(\+[0-9]+)?", bare):
        return _SIGRTMIN + int(real_time[1] or 0)
    return int(bare) if bare.isdecimal() else signal.Signals.__members__.get(f"SIG{bare}", signal.SIGTERM)


def stop(container: Container, seconds: float) -> None:
    """Stops the container by signalling its process, since ctr can signal a task but not wait for it."""
    assert container.pid
    with suppress(ProcessLookupError):
        os.kill(container.pid, _signal(container.stop_signal))
        for _ in attempts(seconds, interval=0.05):
            os.kill(container.pid, 0)
        os.kill(container.pid, signal.SIGKILL)
        raise Failure(f"it was killed after {seconds:.0f} s")


def remove_containers() -> None:
    def delete_all() -> None:
        for task in _ctr("tasks", "list", "--quiet").split():
            _ctr("tasks", "delete", "--force", task)

    # The CRI plugin also deletes a task that has ended, and ctr fails whenever it comes second.
    wait(delete_all, 120, quiet=True)
