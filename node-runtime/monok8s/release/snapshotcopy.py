"""Gets a lone control plane's latest snapshot onto a worker, through the port of the release repository."""

import hashlib
import json
import logging
import time
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from monok8s.base import documents, files, http, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.process import CommandFailure
from monok8s.cluster import cms
from monok8s.cluster.kubelet_recovery import ControlPlanes
from monok8s.etcd import sealed
from monok8s.etcd.rules import copies
from monok8s.etcd.rules.copies import OFFER, PLACE, SUFFIX, Offer
from monok8s.kube import kubectl
from monok8s.model import names
from monok8s.model.nodes import EXTERNAL_LABEL
from monok8s.system import services, space
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
# Seconds between the questions of a worker that is not the keeper.
_SELDOM = 900


def _read(signed: bytes) -> Offer:
    return documents.decode(cms.verified(signed), Offer, "the offer of a snapshot")


def _offered() -> Offer | None:
    with suppress(Failure, FileNotFoundError):
        return _read((paths.SEALED / OFFER).read_bytes())
    return None


def offer(machine: Machine) -> None:
    """On a control plane."""
    try:
        nodes = json.loads(kubectl.as_admin("get", "--raw", "/api/v1/nodes"))["items"]
    except Failure:
        # Status already says that the API is down.
        return
    keeper = copies.keeper(nodes, machine.config.node_labels.get(names.STACK_LABEL, ""))
    if not keeper or not (file := sealed.latest()):
        (paths.SEALED / OFFER).unlink(missing_ok=True)
        return
    new = old = _offered()
    if not new or new.name != file.stem:
        with file.open("rb") as stream:
            new = Offer(name=file.stem, sha256=hashlib.file_digest(stream, "sha256").hexdigest(), size=stream.tell())
    if (new := replace(new, keeper=keeper)) != old:
        files.write(paths.SEALED / OFFER, cms.sign(documents.encode(new)))
    services.start("depot")


def _checked(url: str, offered: Offer) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in http.download(url, offered.size):
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != offered.sha256:
        raise Failure(f"{url} is not the backup that was offered, so the earlier copy stays")


def _download(place: str, offered: Offer) -> None:
    if not (file := paths.BACKUPS / f"{offered.name}{SUFFIX}").exists():
        paths.BACKUPS.mkdir(mode=0o700, exist_ok=True)
        # A power cut may have left a part of one.
        for partial in paths.BACKUPS.glob(".*"):
            partial.unlink()
        space.require_free(offered.size, "a copy of the control plane's snapshot")
        files.write_chunks(file, _checked(f"{place}/{file.name}", offered), 0o600)
        log.info("saved %s", file)
    sealed.keep_only(paths.BACKUPS, file.name)


class Keeper:
    """On a worker. It keeps its last copy when another worker takes over."""

    def __init__(self) -> None:
        self._due = 0.0

    def fetch(self, machine: Machine, port: int = names.REPOSITORY_PORT) -> None:
        if EXTERNAL_LABEL in machine.config.node_labels or time.monotonic() < self._due:
            return
        known = (files.load(paths.CONTROL_PLANES, ControlPlanes) or ControlPlanes()).addresses
        for place in (f"http://{address}:{port}/{PLACE}" for address in known):
            try:
                offered = _read(http.fetch(f"{place}/{OFFER}"))
            except CommandFailure:
                raise Failure(f"the cluster's CA has not signed {place}/{OFFER}, so it is not copied") from None
            except (Unreachable, http.Refused):
                continue
            if offered.keeper == machine.config.name:
                _download(place, offered)
                return
            break
        else:
            if len(known) < 2:
                return
        self._due = time.monotonic() + _SELDOM
