"""Reads where backups go, and signs a request to S3 with AWS Signature Version 4. An SDK would be larger than `ctl`."""

import hashlib
import hmac
from datetime import datetime
from functools import reduce
from urllib.parse import urlsplit

from monok8s.base import schema
from monok8s.base.documents import Record


class Storage(Record, frozen=True, kw_only=True):
    # Of a bucket, or of a directory in one.
    url: str
    region: str = "us-east-1"


class Credentials(Record, frozen=True, kw_only=True):
    access_key_id: str
    secret_access_key: str


# No character of it needs quoting in a request.
_URL = r"https?://[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,4}|:[1-5][0-9]{4}|:6[0-4][0-9]{3})?(/[\w-][\w.-]*)*/?"
_storage = schema.record(
    {
        "url": schema.matching(_URL, "a bucket's URL with no login", "https://s3.example.com/bucket/directory"),
        "region": schema.matching(r"[\w-]{1,40}", "a region's name", "eu-west-1"),
    },
    "url",
)
credentials = schema.record(
    {
        "accessKeyId": schema.matching(r"[\w+.@-]{1,200}", "an access key's id", "the bucket's console shows it"),
        "secretAccessKey": schema.matching(r"[!-~]{1,500}", "a secret key", "the bucket's console shows it"),
    },
    "accessKeyId",
    "secretAccessKey",
)


def storage(value: object) -> dict[str, str]:
    return {} if value == {} else dict(_storage(value))


def signed_put(url: str, sha256: str, region: str, login: Credentials, now: datetime) -> dict[str, str]:
    """The headers of a PUT. The server refuses a body with another hash."""
    parts, stamp = urlsplit(url), f"{now:%Y%m%dT%H%M%SZ}"
    headers = {"host": parts.netloc, "x-amz-content-sha256": sha256, "x-amz-date": stamp}
    names, scope = ";".join(headers), (stamp[:8], region, "s3", "aws4_request")
    request = "\n".join(["PUT", parts.path, "", *map(":".join, headers.items()), "", names, sha256])
    text = "\n".join(["AWS4-HMAC-SHA256", stamp, "/".join(scope), hashlib.sha256(request.encode()).hexdigest()])
    secret = f"AWS4{login.secret_access_key}".encode()
    signature = reduce(lambda key, part: hmac.digest(key, part.encode(), "sha256"), (*scope, text), secret)
    fields = f"Credential={login.access_key_id}/{'/'.join(scope)}, SignedHeaders={names}, Signature={signature.hex()}"
    return headers | {"authorization": f"AWS4-HMAC-SHA256 {fields}"}
