"""The UDP messages between a workstation and a waiting installer. None is secret, and none is trusted."""

import hashlib
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from monok8s.base import documents
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.model.inventory import Disk, Port

# An answer is never larger than its probe, so a forged sender gains nothing by it.
PROBE_SIZE = 1400
# These reach a terminal.
_Word = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9._:-]{0,64}\Z")]


class Probe(Document, frozen=True, kw_only=True):
    monok8s: Literal["discover"]


class Answer(Document, frozen=True, kw_only=True):
    serial: _Word
    board: _Word
    address: _Word
    system: Literal["installer", "rescue"]
    # The fingerprint of the key that it lets in. Empty without a seed.
    seed: _Word
    # Only of a machine whose board does not name them.
    disks: tuple[Disk, ...] = ()
    ports: tuple[Port, ...] = ()


def fingerprint(authorized_keys: str) -> str:
    """A short hash of the first key, which is the stack's, without its comment."""
    key = authorized_keys.split()[:2]
    return hashlib.sha256(" ".join(key).encode()).hexdigest()[:16] if key else ""


def probe() -> bytes:
    return documents.encode(Probe(monok8s="discover")).ljust(PROBE_SIZE)


def reply(received: bytes, answer: Answer) -> bytes | None:
    try:
        documents.decode(received, Probe, "the probe")
    except Failure:
        return None
    while len(encoded := documents.encode(answer)) > len(received) and (answer.disks or answer.ports):
        longer = "disks" if len(answer.disks) > len(answer.ports) else "ports"
        answer = replace(answer, **{longer: getattr(answer, longer)[:-1]})
    return encoded if len(encoded) <= len(received) else None
