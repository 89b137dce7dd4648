"""Asks apt, in a container, which files Debian's archive has today. apt checks the archive's signatures."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import unquote

from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure
from monok8s_pulumi.build import aptproxy, builder, docker
from monok8s_pulumi.build.fetch.lockfile import Package

# Also how long the container outlives a workstation that is killed.
_TIME = 900
_OPTIONS = (
    # As on an empty disk.
    "-oDir::State::status=/dev/null",
    "-oAcquire::ForceHash=SHA256",
    # Without this, apt takes an unknown name with a dot in it for a regular expression.
    "-oAPT::Cmd::Pattern-Only=true",
)
# Debian's own image has the second form of a source, and a bootstrapped one the first.
_ADD_SOURCES = r"s/^deb \(.*\)/&\ndeb-src \1/; s/^Types: deb$/& deb-src/"
# Network cards' firmware is there.
_ADD_FIRMWARE = r"s/ main$/ main non-free-firmware/"
BACKPORTS = "trixie-backports"
_FILE = re.compile(r"^'(\S+)' ([^_\s]+)_(\S+?)(?:_\w+\.deb|\.orig\.tar\.\w+) \d+ SHA256:([0-9a-f]{64})$", re.MULTILINE)


class Unsatisfiable(Failure):
    """apt's reason for not finding what it was asked for."""


def files_in(printed: str) -> dict[str, Package]:
    """Reads the output of `--print-uris`."""
    return {
        name: Package(version=unquote(version), url=url, digest=f"sha256:{checksum}")
        for url, name, version, checksum in _FILE.findall(printed)
    }


def _errors(failure: CommandFailure) -> str:
    return "; ".join(re.findall(r"^E: (.*?)\.?$", failure.output, re.MULTILINE)[:2])


class Archive(NamedTuple):
    container: str
    architecture: str

    def apt(self, *arguments: str) -> str:
        only = (f"-oAPT::Architecture={self.architecture}", f"-oAPT::Architectures={self.architecture}")
        return docker.call("exec", self.container, "apt-get", "-qq", *_OPTIONS, *only, *arguments, timeout=_TIME)

    def _files(self, *arguments: str) -> dict[str, Package]:
        try:
            return files_in(self.apt("--print-uris", *arguments))
        except CommandFailure as failure:
            raise Unsatisfiable(errors) if (errors := _errors(failure)) else failure from None

    def edit_sources(self, script: str) -> None:
        lists = ("/etc/apt", "-name", "*.list", "-o", "-name", "*.sources")
        found = docker.call("exec", self.container, "find", *lists).split()
        docker.call("exec", self.container, "sed", "-i", script, *found)
        try:
            self.apt("update", "--error-on=any")
        except CommandFailure as failure:
            cause = _errors(failure) or failure.output
            raise Failure(f"Debian's archive cannot be read ({cause}); check the network and image.aptProxy") from None

    def add_backports(self) -> None:
        """apt takes from there only what is asked for by that name."""
        self.edit_sources(
            f"/^Suites:/s/trixie-updates/& {BACKPORTS}/; /^deb .*-updates /{{p; s/-updates /-backports /}}"
        )

    def with_dependencies(self, names: Sequence[str]) -> dict[str, Package]:
        return self._files("install", "--no-install-recommends", "--", *names)

    def alone(self, names: Sequence[str]) -> dict[str, Package]:
        return self._files("download", "--", *names)

    def sources(self, names: Sequence[str]) -> dict[str, Package]:
        """The upstream tarballs."""
        return self._files("source", "--tar-only", "--", *names)


@contextmanager
def archive(architecture: str) -> Iterator[Archive]:
    builder.ensure()
    proxy = [f"--env={assignment}" for assignment in aptproxy.assignments()]
    container = docker.call("run", "--detach", "--rm", "--network=host", *proxy, builder.IMAGE, "sleep", str(_TIME))
    try:
        (opened := Archive(container, architecture)).edit_sources(f"{_ADD_FIRMWARE}; {_ADD_SOURCES}")
        yield opened
    finally:
        docker.call("rm", "--force", container)
