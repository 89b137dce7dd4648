"""The Docker builds of the suite and of the stand-ins for its images."""

from pathlib import Path

from monok8s.model.versions import Version
from monok8s_pulumi.build import builder, docker
from monok8s_pulumi.build.releaseinputs import DOCKERFILE
from monok8s_pulumi.workstation import sources

_HERE = Path(__file__).parent


def _build(target: str, version: Version, dockerfile: Path, context: Path, *options: str) -> str:
    tag = f"{docker.LOCAL}/conformance-{target}:{version}"
    arguments = (f"--build-arg=BUILDER={builder.IMAGE}", f"--build-arg=KUBERNETES={version.bare}", *options)
    docker.build(f"--target={target}", f"--tag={tag}", "--network=host", *arguments, f"--file={dockerfile}", context)
    return tag


class Builds:
    def __init__(self, version: Version) -> None:
        builder.ensure()
        self._version = version
        self._module = _build("kubernetes-module", version, sources.ROOT / DOCKERFILE, sources.ROOT)

    def image(self, stage: str) -> str:
        """Builds a stage of our Dockerfile, and returns its tag."""
        return _build(stage, self._version, _HERE / "Dockerfile", _HERE, f"--build-arg=MODULE={self._module}")

    def suite(self, directory: Path) -> Path:
        """Returns the directory that holds e2e.test, ginkgo and kubectl."""
        docker.copy_out(self.image("suite"), ["/suite"], directory)
        return directory / "suite"
