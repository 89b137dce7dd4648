"""The settings that are a file's content. A user gives a path or the text, and a node is sent the text."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

from monok8s.base import schema
from monok8s.base.documents import Record
from monok8s.base.schema import Invalid, Place

MAX_FILE = 256 << 10
MAX_TOTAL = 1 << 20
CERTIFICATES = (("host", "caCertificates", "*"), ("registries", "*", "ca"))
FILES = tuple((key, "files", "*") for key in ("host", "apiServer", "controllerManager", "scheduler", "etcd"))


class Text(Record, frozen=True, kw_only=True):
    content: str
    mode: str = ""

    @property
    def permissions(self) -> int:
        return int(self.mode, 8) if self.mode else 0o600 if "PRIVATE KEY" in self.content else 0o644


def _content(value: object) -> str:
    if not isinstance(value, str):
        raise Invalid("is not text", "put it in quotes")
    if "PRIVATE KEY" in value:
        raise Invalid("is a private key", "keep it in a file of its own, and give that file's path")
    if len(value) > MAX_FILE or re.search("[\0\ud800-\udfff]", value):
        raise Invalid(f"is not text of up to {MAX_FILE >> 10} KiB", "bring such a file with image.overlay")
    return value


def _mode(value: object) -> str:
    # YAML reads 0644 as 420, which cannot be told from a mode of 0420.
    if not isinstance(value, str) or not re.fullmatch(r"0?[0-7]{3}", value.strip()):
        raise Invalid("is not a mode in quotes", 'write it as in "0644"')
    return value.strip().zfill(4)


def _path(value: object) -> str:
    if isinstance(value, str) and "\n" in value.strip():
        raise Invalid("is not a path, but several lines", "write `content:` before the text")
    if not (path := schema.text(value, 1024).strip()):
        raise Invalid("is empty", "give a file's path")
    return path


def file(*, with_mode: bool = False) -> schema.Rule:
    fields = schema.record({"content": _content, "path": _path} | ({"mode": _mode} if with_mode else {}))

    def read(value: object) -> dict[str, str]:
        if not isinstance(value, dict):
            return {"path": _path(value)}
        found: dict[str, str] = fields(value) | ({"content": ""} if value.get("content") == "" else {})
        if ("content" in found) == ("path" in found):
            raise Invalid("needs either content or path", "give one of them")
        return found

    return read


def certificate(value: object) -> dict[str, str]:
    is_pem = isinstance(value, str) and "-----BEGIN" in value
    return dict(file()({"content": value} if is_pem else value))


def mapped(value: Any, pattern: tuple[str, ...], change: Callable[[Any, Place], Any], place: Place = ()) -> Any:
    """A copy of the value, with `change` applied at each place that fits the pattern."""
    if not pattern:
        return change(value, place)
    if isinstance(value, list | tuple) and pattern[0] == "*":
        return [mapped(item, pattern[1:], change, (*place, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    fitting = [key for key in value if pattern[0] in (key, "*")]
    return value | {key: mapped(value[key], pattern[1:], change, (*place, key)) for key in fitting}


def _summary(entry: Any, _: Place) -> Any:
    if not isinstance(entry, dict):
        return entry
    data, mode = str(entry.get("content")).encode(), f", mode {entry['mode']}" if "mode" in entry else ""
    return f"{len(data)} bytes, sha256 {hashlib.sha256(data).hexdigest()[:6]}{mode}"


def summarized(values: dict[str, Any]) -> dict[str, Any]:
    """Puts each file's size and hash in place of its content, which may be a secret."""
    for pattern in (*CERTIFICATES, *FILES):
        values = mapped(values, pattern, _summary)
    return values
