"""Pulls public images over the registry API, with no container engine."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec import Meta, Struct

from monok8s.base import http
from monok8s.base.errors import Failure
from monok8s_pulumi.build.fetch import downloads
from monok8s_pulumi.build.fetch.downloads import MAX_DOCUMENT, MAX_FILE

T = TypeVar("T")
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


class _Platform(Struct, frozen=True):
    os: str = ""
    architecture: str = ""


class _Descriptor(Struct):
    digest: Annotated[str, Meta(pattern=downloads.DIGEST)]
    size: Annotated[int, Meta(ge=0, le=MAX_FILE)]
    platform: _Platform = _Platform()


class _Index(Struct):
    manifests: list[_Descriptor] | None = None


class _Manifest(Struct):
    config: _Descriptor
    layers: Annotated[list[_Descriptor], Meta(max_length=128)]


class _Grant(Struct):
    token: str = ""
    access_token: str = ""


class Pulled(NamedTuple):
    # Of the one architecture's manifest, so that a mirror may leave the others out.
    digest: str
    config: bytes
    layers: list[Path]


def _decoded(content: bytes, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except (ValueError, RecursionError) as error:
        raise Failure(f"{what} is not what a registry sends ({error}); check image.mirror") from None


class RemoteImage:
    """One tag, as in registry.k8s.io/pause:3.10, at its own registry or at a mirror."""

    def __init__(self, name: str, architecture: str, mirror: str = "") -> None:
        host, _, rest = name.partition("/")
        self.name, self._platform = name, _Platform("linux", architecture)
        self._repository, _, self._tag = rest.partition(":")
        self._base = f"{mirror or f'https://{host}'}/v2/{self._repository}"
        self._token = ""

    def _authorise(self, refusal: http.Refused) -> None:
        scheme, _, rest = refusal.headers.get("WWW-Authenticate", "").partition(" ")
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', rest))
        if scheme.lower() != "bearer" or not (realm := challenge.get("realm")):
            raise Failure(f"{self._base} asks for a login, and monok8s has none; use a mirror that anyone may read")
        http.require_as_safe(refusal.url, realm)
        query = {"scope": f"repository:{self._repository}:pull"}
        query |= {key: challenge[key] for key in ("service", "scope") if key in challenge}
        url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
        grant = _decoded(downloads.whole(downloads.get(url, MAX_DOCUMENT)), _Grant, f"the token from {realm}")
        self._token = grant.token or grant.access_token

    @contextmanager
    def _get(self, path: str, limit: int) -> Iterator[Iterator[bytes]]:
        headers = {"Accept": ", ".join(_MANIFEST_TYPES)} if path.startswith("manifests/") else {}
        with ExitStack() as stack:
            try:
                chunks = stack.enter_context(downloads.get(f"{self._base}/{path}", limit, headers, self._token))
            except http.Refused as refusal:
                if refusal.status != 401:
                    raise
                self._authorise(refusal)
                # The challenge may come from where a redirect led.
                chunks = stack.enter_context(downloads.get(refusal.url, limit, headers, self._token))
            yield chunks

    def _fetch(self, kind: str, digest: str, limit: int) -> Path:
        return downloads.fetch(digest, f"a part of {self.name}", lambda: self._get(f"{kind}/{digest}", limit))

    def _missing_architecture(self) -> Failure:
        wanted = f"linux/{self._platform.architecture}"
        return Failure(f"{self._base} has no {self.name} for {wanted}; copy that architecture to image.mirror")

    def resolve(self) -> str:
        """The digest that the tag stands for now."""
        try:
            document = downloads.retried(lambda: downloads.whole(self._get(f"manifests/{self._tag}", MAX_DOCUMENT)))
        except http.Refused as refusal:
            if refusal.status != 404:
                raise
            raise Failure(f"{self._base} has no {self.name}; check `version`, or copy it to image.mirror") from None
        if (entries := _decoded(document, _Index, f"the manifest of {self.name}").manifests) is None:
            return downloads.keep(document)
        return self._own(entries)

    def within(self, index: str) -> str:
        """The digest of our architecture in an index that is itself pinned."""
        document = self._fetch("manifests", index, MAX_DOCUMENT).read_bytes()
        return self._own(_decoded(document, _Index, f"the index of {self.name}").manifests or [])

    def _own(self, entries: list[_Descriptor]) -> str:
        for entry in entries:
            if entry.platform == self._platform:
                return entry.digest
        raise self._missing_architecture()

    def pull(self, digest: str) -> Pulled:
        document = self._fetch("manifests", digest, MAX_DOCUMENT).read_bytes()
        manifest = _decoded(document, _Manifest, f"the manifest of {self.name}")
        config = self._fetch("blobs", manifest.config.digest, MAX_DOCUMENT).read_bytes()
        if _decoded(config, _Platform, f"the configuration of {self.name}") != self._platform:
            raise self._missing_architecture()
        return Pulled(digest, config, [self._fetch("blobs", layer.digest, layer.size) for layer in manifest.layers])
