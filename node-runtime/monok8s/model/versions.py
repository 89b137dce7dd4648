"""Kubernetes versions and release ids."""

import re
from typing import NamedTuple, Self

from monok8s.base.errors import Failure

_VERSION = re.compile(r"[vV]?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})")
_BUILD = re.compile(r"[0-9a-f]{8}")


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _VERSION.fullmatch(text.strip())
        if not match:
            raise Failure(f"{text!r} is not a version with three parts, such as 1.34.3")
        return cls(*map(int, match.groups()))

    @property
    def series(self) -> tuple[int, int]:
        return self.major, self.minor

    @property
    def bare(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"

    def __str__(self) -> str:
        return f"v{self.bare}"


class ReleaseId(NamedTuple):
    """A Kubernetes version and the hash of the inputs that it was built from, as in v1.33.4+1a2b3c4d."""

    version: Version
    build: str

    @classmethod
    def parse(cls, text: str) -> Self:
        version, _, build = text.strip().partition("+")
        if not _BUILD.fullmatch(build):
            raise Failure(f"{text!r} is not a release id, such as v1.34.3+1a2b3c4d")
        return cls(Version.parse(version), build)

    def __str__(self) -> str:
        return f"{self.version}+{self.build}"
