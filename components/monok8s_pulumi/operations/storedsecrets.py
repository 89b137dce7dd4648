"""Secrets as etcd holds them: `k8s\\0`, and then a runtime.Unknown around a v1.Secret, in protocol buffers."""

import base64
import io
import json
from collections.abc import Iterator
from typing import NamedTuple

from monok8s.base.errors import Failure

_MAGIC = b"k8s\0"
_VARINT, _BYTES = 0, 2
_RAW, _DATA, _TYPE, _KEY, _VALUE = 2, 2, 3, 1, 2


class Secret(NamedTuple):
    type: str
    data: dict[str, bytes]


def _number(stream: io.BytesIO) -> int:
    byte = stream.read(1)[0]
    return byte if byte < 0x80 else byte & 0x7F | _number(stream) << 7


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    stream = io.BytesIO(message)
    while stream.tell() < len(message):
        field, kind = divmod(_number(stream), 8)
        if kind not in (_VARINT, _BYTES):
            raise ValueError
        number = _number(stream)
        if kind == _BYTES:
            yield field, stream.read(number)


def _secret(stored: bytes) -> Secret:
    if not stored.startswith(_MAGIC):
        raise ValueError
    fields = list(_fields(dict(_fields(stored.removeprefix(_MAGIC)))[_RAW]))
    entries = (dict(_fields(entry)) for field, entry in fields if field == _DATA)
    return Secret(dict(fields).get(_TYPE, b"").decode(), {e[_KEY].decode(): e.get(_VALUE, b"") for e in entries})


def read(answer: bytes) -> list[Secret]:
    """From what `etcdctl get --write-out=json` prints."""
    try:
        return [_secret(base64.b64decode(pair["value"])) for pair in json.loads(answer).get("kvs", [])]
    except (ValueError, LookupError):
        raise Failure("they are encrypted, or in a form that monok8s does not know") from None
