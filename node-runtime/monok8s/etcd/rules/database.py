"""What a snapshot or a database of etcd holds, read with no server."""

import re
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from monok8s.etcd.rules.bolt import Bolt, Damaged

# Every cluster that kubeadm formed has it.
DEFAULT_QUOTA = 2 << 30
CONFIGURATION_KEY = "/registry/configmaps/kube-system/kubeadm-config"
_PROTOBUF = b"k8s\0"
_VARINT, _BYTES = 0, 2


class Summary(NamedTuple):
    revision: int
    holds_cluster: bool
    # The minor of etcd that it needs, such as (3, 6).
    series: tuple[int, int]


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise Damaged


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The strings and messages of a protobuf message, each with its number."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        value, at = _varint(message, at)
        if tag & 7 == _BYTES and at + value <= len(message):
            yield tag >> 3, message[at : at + value]
            at += value
        elif tag & 7 != _VARINT:
            raise Damaged


def _changes(database: Bolt) -> Iterator[tuple[str, bytes | None]]:
    """Every change as a key and a value, oldest first. A deletion has no value."""
    for stamp, record in database.items(b"key"):
        fields = dict(_fields(record))
        value = None if stamp[17:] == b"t" else fields.get(5, b"")
        yield fields.get(1, b"").decode(errors="surrogateescape"), value


def revision(data: bytes | mmap) -> int:
    return next((int.from_bytes(key[:8]) for key, _ in Bolt(data).items(b"key", backwards=True)), 0)


def summary(data: bytes | mmap) -> Summary:
    """Summarizes a database. It reads every record, so it fails if the database is damaged."""
    database, holds_cluster = Bolt(data), False
    for key, value in _changes(database):
        if key == CONFIGURATION_KEY:
            holds_cluster = value is not None
    noted = dict(database.items(b"cluster")) | dict(database.items(b"meta"))
    versions = (re.match(rb"(\d+)\.(\d+)", noted.get(name, b"")) for name in (b"clusterVersion", b"storageVersion"))
    series = max(((int(found[1]), int(found[2])) for found in versions if found), default=(0, 0))
    return Summary(revision(data), holds_cluster, series)


def values(data: bytes) -> dict[str, bytes]:
    """The latest value of each key."""
    latest = dict(_changes(Bolt(data)))
    return {key: value for key, value in latest.items() if key and value is not None}


def config_map(stored: bytes) -> dict[str, str]:
    """The data of a ConfigMap as the API server stores it: an envelope, whose second field is the object."""
    if not stored.startswith(_PROTOBUF):
        return {}
    inner = dict(_fields(stored.removeprefix(_PROTOBUF))).get(2, b"")
    pairs = (dict(_fields(entry)) for number, entry in _fields(inner) if number == 2)
    return {pair.get(1, b"").decode(errors="replace"): pair.get(2, b"").decode(errors="replace") for pair in pairs}
