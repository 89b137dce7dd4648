"""A stand-in for Debian's archive, for the tests that have no Docker. tests/e2e/build/test_pins.py has the real apt."""

import hashlib
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

from monok8s_pulumi.build.debian import apt, pins, resolving
from monok8s_pulumi.build.fetch.lockfile import Package


def content(name, version, architecture):
    return f"{name} {version} {architecture}".encode()


class Debian:
    """Has every package, at version 1 unless `versions` says otherwise. None there means that it lacks one."""

    def __init__(self, url="http://127.0.0.1:9"):
        self.url, self.opened = url, []
        self.versions, self.depends, self.security, self.conflicts = {}, {}, set(), []

    def package(self, name, architecture):
        if (version := self.versions.get(name, "1")) is None:
            raise apt.Unsatisfiable(f"Unable to locate package {name}")
        pool = "pool/updates/main" if name in self.security else "pool/main"
        digest = hashlib.sha256(content(name, version, architecture)).hexdigest()
        url = f"{self.url}/{pool}/{name}_{version}_{architecture}.deb"
        return Package(version=version, url=url, digest=f"sha256:{digest}")

    @contextmanager
    def archive(self, architecture):
        self.opened.append(architecture)
        yield _Archive(self, architecture)


class _Archive(NamedTuple):
    debian: Debian
    architecture: str

    def alone(self, names):
        return {name: self.debian.package(name, self.architecture) for name in names}

    sources = alone

    def add_backports(self):
        pass

    def with_dependencies(self, names):
        asked = ["dpkg" if name == "?essential" else name.partition("=")[0] for name in names]
        asked += [needed for name in asked for needed in self.debian.depends.get(name, ())]
        if any(set(pair) <= set(asked) for pair in self.debian.conflicts):
            raise apt.Unsatisfiable("Unable to correct problems, you have held broken packages")
        return self.alone(asked)


def pin_stand_ins():
    """Fills the lock file, so that a program whose Docker is stood in for need not ask Debian."""
    keys = [key(one) for key in (resolving.system, resolving.debians_kernel) for one in ("amd64", "arm64")]
    with mock.patch.object(apt, "archive", Debian().archive):
        pins.sets([resolving.LINUX, *pins.TOOLS, *keys])
