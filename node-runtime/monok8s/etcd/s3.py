"""Uploads a file to S3-compatible storage."""

import hashlib
import re
import ssl
from contextlib import closing, suppress
from datetime import UTC, datetime
from http import HTTPStatus
from http.client import HTTPConnection, HTTPSConnection
from io import BufferedReader, BytesIO
from urllib.parse import urlsplit

from monok8s.base import http
from monok8s.base.errors import Failure
from monok8s.etcd.rules.s3 import Credentials, Storage, signed_put

_TIMEOUT = 60


def put(storage: Storage, login: Credentials, name: str, content: BufferedReader | BytesIO) -> None:
    parts = urlsplit(url := f"{storage.url.rstrip('/')}/{name}")
    digest = hashlib.file_digest(content, "sha256").hexdigest()
    headers = signed_put(url, digest, storage.region, login, datetime.now(UTC))
    headers["content-length"] = str(content.seek(0, 2))
    content.seek(0)
    # A new context each time, since `host.caCertificates` may have changed.
    connection = (
        HTTPSConnection(parts.netloc, timeout=_TIMEOUT, context=ssl.create_default_context())
        if parts.scheme == "https"
        else HTTPConnection(parts.netloc, timeout=_TIMEOUT)
    )
    try:
        with closing(connection):
            # A server that refuses the request answers before it has read the body.
            with suppress(BrokenPipeError):
                connection.request("PUT", parts.path, content, headers)
            said = (answer := connection.getresponse()).read(8192).decode(errors="replace")
    except http.FAULTS as fault:
        raise Failure(f"{storage.url} cannot be reached: {fault}; check backupStorage.url") from None
    if answer.status != HTTPStatus.OK:
        cause = ": ".join(re.findall(r"<(?:Code|Message)>([ -;=-~]{0,200})", said)) or f"HTTP {answer.status}"
        raise Failure(f"{storage.url} refuses an upload ({cause}); check backupStorage and backupCredentials")
