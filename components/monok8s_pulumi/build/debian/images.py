"""Passes pinned packages to a build as a local image. The cache keeps each file, since Debian's archive does not."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from monok8s.base import http
from monok8s.base.errors import Failure
from monok8s_pulumi.build import additions, aptproxy, docker
from monok8s_pulumi.build.debian import pins
from monok8s_pulumi.build.fetch import downloads, lockfile
from monok8s_pulumi.build.fetch.lockfile import Package

log = logging.getLogger(__name__)
_AT_ONCE = 6
_FIX = "check the network, the proxy variables and image.aptProxy, and try again"


def tag(packages: pins.Packages) -> str:
    return f"{docker.LOCAL}/packages:{pins.digest(packages)[:32]}"


def _fetch(name: str, package: Package) -> Path:
    def download() -> downloads.Download:
        return http.get(package.url, downloads.MAX_FILE, {}, "", _FIX, aptproxy.variables().get("http_proxy", ""))

    try:
        return downloads.fetch(package.digest, f"{name} {package.version}", download, "image.aptProxy")
    except http.Refused as refusal:
        if refusal.status not in (404, 410):
            raise
        raise Failure(
            f"{lockfile.shown()} pins {name} {package.version}, which is no longer in Debian's archive, and not in "
            "this workstation's cache; run `monok8s update`"
        ) from None


def ensure(packages: pins.Packages) -> None:
    if docker.inspect("image", tag(packages)):
        return
    log.info("getting %d of Debian's packages", len(packages))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        fetched = list(pool.map(_fetch, packages, packages.values()))
    with additions.imported_as(tag(packages)) as directory:
        for (name, package), file in zip(packages.items(), fetched, strict=True):
            shutil.copyfile(file, directory / f"{name}.{'deb' if package.url.endswith('.deb') else 'tar'}")
