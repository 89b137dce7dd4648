"""Whether a stored file is intact. Each check takes the file's bytes, and those of its last good copy or b""."""

import base64
import re
from collections.abc import Callable
from typing import Any

import msgspec
import yaml

from monok8s.base import documents, envfile
from monok8s.base.errors import Failure
from monok8s.model import clusterenv

Check = Callable[[bytes, bytes], bool]
# Every key's blob starts with the length of its type's name, and so with three zero bytes.
_KEY_BLOB = re.compile(rb"(?<!\S)AAAA[A-Za-z0-9+/]+=*(?!\S)")
_PEM_BLOCK = rb"-----BEGIN [A-Z ]+-----\r?\n[A-Za-z0-9+/=\r\n]+-----END [A-Z ]+-----"
_NEEDED_TO_REACH = {"MKS_MGMT_ADDRESS", "MKS_MGMT_GATEWAY"}


def _is_text(content: bytes) -> bool:
    return not re.search(rb"[\x00-\x08\x0e-\x1f]", content)


def _is_cut_in_a_line(content: bytes, copy: bytes) -> bool:
    return copy.startswith(content) and not content.endswith(b"\n") and bool(copy.removeprefix(content).strip())


def matching(pattern: bytes) -> Check:
    return lambda content, _: re.fullmatch(pattern, content) is not None


def document(kind: type) -> Check:
    def check(content: bytes, _: bytes) -> bool:
        try:
            # One of a later format is not ours to judge, let alone to replace.
            if msgspec.json.decode(content, type=documents.Document).format == documents.FORMAT:
                documents.decode(content, kind, "")
        except (Failure, msgspec.DecodeError, RecursionError, UnicodeError):
            return False
        return True

    return check


def yaml_with(*keys: str) -> Check:
    """Makes a check for a file of YAML or JSON in which each key, such as `spec.volumes`, has a value."""

    def check(content: bytes, _: bytes) -> bool:
        try:
            top = yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except (yaml.YAMLError, ValueError, RecursionError):
            return False
        return all(_value(top, key) for key in keys)

    return check


def _value(found: Any, key: str) -> Any:
    for part in key.split("."):
        found = found[0] if isinstance(found, list) and found else found
        found = found.get(part) if isinstance(found, dict) else None
    return found


def pem(content: bytes, _: bytes) -> bool:
    return _is_text(content) and 0 < len(re.findall(_PEM_BLOCK, content)) == content.count(b"-----BEGIN")


def kubeconfig(content: bytes, _: bytes) -> bool:
    if embedded := re.search(rb"client-key-data: *(\S*)", content):
        try:
            return yaml_with("users.user")(content, b"") and pem(base64.b64decode(embedded[1]), b"")
        except ValueError:
            return False
    return yaml_with("users.user.client-key")(content, b"")


def public_key(line: bytes) -> bytes | None:
    """The blob of the OpenSSH key in the line, if it is all there."""
    if not (found := _KEY_BLOB.search(line)) or len(found[0]) % 4:
        return None
    try:
        rest, fields = base64.b64decode(found[0]), []
    except ValueError:
        return None
    while len(rest) >= 4 and (size := int.from_bytes(rest[:4]) + 4) <= len(rest):
        fields.append(rest[4:size])
        rest = rest[size:]
    return found[0] if not rest and len(fields) > 1 and fields[0] in line[: found.start()].split()[-1:] else None


def key_lines(content: bytes) -> list[bytes]:
    return [line for line in content.splitlines() if line.strip() and not line.lstrip().startswith(b"#")]


def release_key(content: bytes, _: bytes) -> bool:
    return _is_text(content) and public_key(content) is not None


def authorized_keys(content: bytes, copy: bytes) -> bool:
    """Checks that the first key, the stack's, is there. The others are their owner's to add and to revoke."""
    keys = [public_key(line) for line in key_lines(content)]
    needed = [public_key(line) for line in key_lines(copy or content)[:1]]
    return _is_text(content) and any(needed) and needed[0] in keys and not _is_cut_in_a_line(content, copy)


def cluster_env(content: bytes, copy: bytes) -> bool:
    """Checks it against its copy too, since a damaged file may still parse, with defaults in its gaps."""
    try:
        clusterenv.parse_stored(content, "")
    except Failure:
        return False
    if not copy:
        return True
    now, before = (envfile.read(each, "").keys() for each in (content, copy))
    truncated = _is_cut_in_a_line(content, copy) or (copy.startswith(content) and (before - now) & _NEEDED_TO_REACH)
    garbled_name = before - now and now - before - {key.name for key in clusterenv.all_keys()}
    return not truncated and not garbled_name
