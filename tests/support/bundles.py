"""A tiny bundle, packed and signed by the real tools."""

import hashlib
import random
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from monok8s.base import documents
from monok8s.model import names
from monok8s.release.rules.manifest import Manifest, SlotImage
from tools.testing import testtools

PATH = testtools.search_path()


def tool(name):
    """The tool's path. Skips the test if there is none."""
    return shutil.which(name, path=PATH) or pytest.skip(f"needs {name}")


def output(name, *arguments, stdin=b""):
    return subprocess.run([tool(name), *arguments], input=stdin, capture_output=True, check=True).stdout


class Key(NamedTuple):
    file: Path
    public: str

    def sign(self, data, namespace=names.SIGNATURE_NAMESPACE):
        return output("ssh-keygen", "-Y", "sign", "-f", self.file, "-n", namespace, stdin=data)


def make_key(folder):
    output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", folder / "key")
    return Key(folder / "key", (folder / "key.pub").read_text().strip())


class Bundle(NamedTuple):
    manifest: Manifest
    # Both by file name, the kernel first.
    plain: dict[str, bytes]
    packed: dict[str, bytes]

    @property
    def manifest_bytes(self):
        return documents.encode(self.manifest)

    @property
    def stream(self):
        """What follows the first line of a flash or an upload."""
        return b"".join(self.packed.values())


def make_bundle(release="v1.33.4+1a2b3c4d", board="lab", *, seed=0, root_size=70_001, boot=None):
    """`boot` is a tar archive of the boot partition's files."""
    noise = random.Random(f"{release} {seed}")
    plain = {"kernel.zst": noise.randbytes(5_003), "root.zst": noise.randbytes(root_size)}
    plain |= {"boot.zst": boot} if boot else {}
    packed = {file: output("zstd", "-1", stdin=data) for file, data in plain.items()}
    kernel, root, *rest = (
        SlotImage(
            file=file,
            file_size=len(packed[file]),
            file_sha256=hashlib.sha256(packed[file]).hexdigest(),
            size=len(data),
            sha256=hashlib.sha256(data).hexdigest(),
        )
        for file, data in plain.items()
    )
    images = {"kernel": kernel, "root": root, "boot": next(iter(rest), None)}
    return Bundle(Manifest(id=release, board=board, architecture="amd64", **images), plain, packed)


def flipped(data, index):
    changed = bytearray(data)
    changed[index] ^= 1
    return bytes(changed)
