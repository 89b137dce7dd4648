"""Puts the images that the conformance tests run onto each node: the real one, or else a stand-in."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from monok8s.base import streams
from monok8s.base.process import CommandFailure
from monok8s.model.release import Image
from monok8s_pulumi.build import docker
from monok8s_pulumi.device.client import NodeClient

# The stage of our Dockerfile that stands in for each image, by the last part of its repository's name.
STAGES = {
    name: name for name in ("agnhost", "busybox", "kitten", "nautilus", "nginx", "nonewprivs", "sample-apiserver")
}
STAGES |= dict.fromkeys(("glibc-dns-testing", "jessie-dnsutils"), "base")
# For these, the release's own image stands in.
_OF_THE_RELEASE = ("etcd", "pause")
_CTR = ("ctr", "--namespace=k8s.io", "images")
_TRANSFER_TIME = 1800
# Both last until the node's next boot.
_SERVE = """set -e
cat >/run/conformance-registry.py
mkdir -p /etc/containerd/certs.d/_default
echo '[host."http://127.0.0.1:7499"]' >/etc/containerd/certs.d/_default/hosts.toml
setsid python3 /run/conformance-registry.py 7499 </dev/null >/dev/null 2>&1 &
"""


def _short(name: str) -> str:
    return name.rpartition(":")[0].rpartition("/")[2]


def needed(listed: Iterable[str]) -> list[str]:
    """Of all the suite's images, those of the conformance tests. One behind a password is meant to be refused."""
    return sorted({name for name in listed if _short(name) in (*STAGES, *_OF_THE_RELEASE) and "auth" not in name})


def pulled(name: str) -> bool:
    try:
        docker.call("pull", "--quiet", name, timeout=_TRANSFER_TIME)
    except CommandFailure:
        return False
    return True


def choose(
    names: Iterable[str], own: Mapping[str, Image], pull: Callable[[str], bool], build: Callable[[str], str]
) -> dict[str, str]:
    """The image that serves under each name."""

    def stand_in(short: str) -> str:
        return own[short].content_name if short in _OF_THE_RELEASE else build(STAGES[short])

    return {name: name if pull(name) else stand_in(_short(name)) for name in names}


def load(chosen: Mapping[str, str], own: Mapping[str, Image], nodes: Sequence[NodeClient]) -> None:
    in_the_engine = set(chosen.values()) - {image.content_name for image in own.values()}
    with tempfile.NamedTemporaryFile() as archive:
        docker.call("save", f"--output={archive.name}", *in_the_engine, timeout=_TRANSFER_TIME)
        for node in nodes:
            with Path(archive.name).open("rb") as stream:
                node.ssh.run(*_CTR, "import", "-", then=streams.take(stream, Path(archive.name).stat().st_size))
            for name, source in chosen.items():
                if source != name:
                    node.ssh.run(*_CTR, "tag", "--force", source, name)
            node.ssh.run("sh", "-c", _SERVE, then=[Path(__file__).with_name("registry.py").read_bytes()])
