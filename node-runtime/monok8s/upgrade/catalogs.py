"""Reads an OSUpgrade's release catalog from a URL, a ConfigMap or the spec itself."""

import time
from urllib.parse import urljoin

from msgspec.structs import replace

from monok8s.base import http
from monok8s.base.errors import Failure, Unreachable
from monok8s.kube.api import Api
from monok8s.model.resources import CatalogSource, Upgrade
from monok8s.release.rules.manifest import Catalog, parse_catalog
from monok8s.upgrade.rules.state import NoCatalog

_CACHED_FOR = 3
# The node that is down may serve the catalog, and its uncordon must not wait for a request to time out.
_CACHED_IN_AN_OUTAGE = 60


def _text(api: Api, source: CatalogSource) -> bytes:
    if sum(map(bool, (source.url, source.inline, source.config_map_ref))) != 1:
        raise Failure("spec.catalog needs exactly one of url, inline and configMapRef")
    if not source.config_map_ref:
        return http.fetch(source.url) if source.url else source.inline.encode()
    values = list((api.config_map(source.config_map_ref) or {}).values())
    if len(values) != 1:
        raise Failure(f"there is no ConfigMap {api.namespace}/{source.config_map_ref} with exactly one value")
    return values[0].encode()


def _read(api: Api, source: CatalogSource) -> Catalog | NoCatalog:
    try:
        entries = parse_catalog(_text(api, source)).releases
        return Catalog(releases=tuple(replace(entry, url=urljoin(source.url, entry.url)) for entry in entries))
    except (Failure, ValueError) as failure:
        return NoCatalog(cause=str(failure), may_return=isinstance(failure, Unreachable))


class Catalogs:
    """Caches each catalog briefly, so that a slow release repository does not slow every pass."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._cache: dict[tuple[str, int], tuple[float, Catalog | NoCatalog]] = {}

    def of(self, upgrade: Upgrade, *, in_outage: bool) -> Catalog | NoCatalog:
        oldest = time.monotonic() - (_CACHED_IN_AN_OUTAGE if in_outage else _CACHED_FOR)
        self._cache = {key: cached for key, cached in self._cache.items() if cached[0] > oldest}
        # A new generation may name a release that was listed a moment ago.
        key = (upgrade.metadata.uid, upgrade.metadata.generation)
        if key not in self._cache:
            catalog = _read(self._api, upgrade.spec.catalog)
            self._cache[key] = (time.monotonic(), catalog)
        return self._cache[key][1]
