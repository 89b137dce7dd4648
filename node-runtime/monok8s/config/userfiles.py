"""Reads the files that settings name by their paths."""

import os
import re
import ssl
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from monok8s.base import documents, files, schema
from monok8s.base.errors import Failure
from monok8s.base.schema import Fault, Invalid, Place, quoted
from monok8s.config.rules.userfiles import CERTIFICATES, FILES, MAX_FILE, MAX_TOTAL, mapped

_BLOCK = re.compile(r"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----", re.DOTALL)


def _read(directory: Path, name: str) -> str:
    path = directory / os.path.expanduser(name)  # noqa: PTH111 (Path's own raises for an unknown user)
    try:
        if not path.is_file():
            raise Invalid(f"{quoted(name)} is no file", f"give a file's path, in full or from {directory.absolute()}")
        data = files.head(path, MAX_FILE)
    except OSError as error:
        raise Invalid(f"{quoted(name)} cannot be read ({error.strerror})", "correct that") from None
    if len(data) > MAX_FILE:
        raise Invalid(f"{quoted(name)} is larger than {MAX_FILE >> 10} KiB", "bring it with image.overlay")
    try:
        return documents.whole_text(data, name).replace("\r\n", "\n")
    except Failure:
        fix = "save it as UTF-8; convert a certificate with `openssl x509 -inform der`"
        raise Invalid(f"{quoted(name)} is not text", fix) from None


def _is_certificate(pem: str) -> bool:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, TypeError):
        return False
    return True


def _certificates(text: str) -> str:
    """The certificates alone, however they were indented or wrapped."""
    if "PRIVATE KEY" in text:
        raise Invalid("holds a private key", "give the CA's certificate alone")
    bodies = ("\n".join(body.split()) for body in _BLOCK.findall(text))
    found = [f"-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n" for body in bodies]
    if not found or len(found) != text.count("BEGIN CERTIFICATE") or not all(map(_is_certificate, found)):
        raise Invalid("is not whole certificates in PEM form", "copy it again, from BEGIN to END CERTIFICATE")
    return "".join(found)


def inlined(values: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Puts each file's content in place of its path, which starts at `directory`."""
    faults: list[Fault] = []
    room = MAX_TOTAL

    def inline(clean: Callable[[str], str], entry: dict[str, str], place: Place) -> dict[str, str]:
        nonlocal room
        if room < 0:
            return entry
        try:
            content = clean(entry["content"] if "content" in entry else _read(directory, entry["path"]))
            if (room := room - len(content.encode())) < 0:
                raise Invalid(f"takes a node's files past {MAX_TOTAL >> 20} MiB", "bring some with image.overlay")
        except Invalid as invalid:
            faults.append(Fault(place, invalid.cause, invalid.fix))
            return entry
        return {key: value for key, value in entry.items() if key != "path"} | {"content": content}

    for pattern in (*CERTIFICATES, *FILES):
        values = mapped(values, pattern, partial(inline, _certificates if pattern in CERTIFICATES else str))
    if faults:
        raise schema.Faults(faults)
    return values
