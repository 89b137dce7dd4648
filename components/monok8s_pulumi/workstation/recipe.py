"""A release before it is built: its id, and the Docker builds that make it."""

import hashlib
from typing import NamedTuple, Self

from monok8s.model import documents
from monok8s.model.documents import Record
from monok8s.model.errors import Failure
from monok8s.model.versions import ReleaseId, Version
from monok8s_pulumi import sources
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.workstation import builder

DOCKERFILE = "image/Dockerfile"


class Build(NamedTuple):
    target: str
    tag: str
    arguments: dict[str, str]
    platform: str


class Recipe(Record, frozen=True, kw_only=True):
    id: str
    image: ImageConfig

    @classmethod
    def of(cls, version: Version, image: ImageConfig) -> Self:
        inputs = documents.encode([sources.digest(), version.bare, image.flavor, image.source, image.revision])
        return cls(id=str(ReleaseId(version, hashlib.sha256(inputs).hexdigest()[:8])), image=image)

    @property
    def release(self) -> ReleaseId:
        return ReleaseId.parse(self.id)

    def require_current(self) -> None:
        if self != Recipe.of(self.release.version, self.image):
            raise Failure(f"the source has changed since {self.id} was planned; run `pulumi up` again")

    def root(self, board: str) -> Build:
        version = self.release.version
        if not (etcd := sources.pinned_versions().get(version)):
            raise Failure(f"{version} is not pinned in image/versions.json; choose a version that is")
        arguments = {"KUBERNETES": version.bare, "ETCD": etcd, "RELEASE": self.id, "BOARD": board}
        return _build("root", f"{version}-{self.release.build}-{board}", board, arguments)


def _build(target: str, tag: str, board: str, arguments: dict[str, str]) -> Build:
    platform = f"linux/{sources.boards()[board].architecture}"
    return Build(target, f"monok8s/{target}:{tag}", {"BUILDER": builder.IMAGE} | arguments, platform)


def part(target: str, board: str) -> Build:
    """A build that is the same for every Kubernetes version."""
    return _build(target, f"{sources.digest()[:8]}-{board}", board, {})
