"""Bundles with indexes, packed by the build's own code."""

import importlib.util
import random

from monok8s.base import documents
from monok8s.model import names
from monok8s.release.rules.manifest import Manifest
from monok8s_pulumi.workstation import sources
from support.bundles import Bundle, output

_spec = importlib.util.spec_from_file_location("compress", sources.ROOT / "image/build/compress.py")
compress = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(compress)


def noise(seed, sectors):
    return random.Random(seed).randbytes(sectors * 512)


def rebuilt(program):
    """As a compiler would change it: no chunk stays as it was."""
    changed = bytearray(program)
    changed[::997] = bytes((byte + 32) % 256 for byte in changed[::997])
    return b"new" + bytes(changed[:-3])


def pack(folder, release, root, *, kernel=b"a kernel" * 99, verity=False):
    folder.mkdir(parents=True)
    plain = {"kernel.img": kernel, "root.img": root.ljust(-(-len(root) // 4096) * 4096, b"\0")}
    for name, content in plain.items():
        (folder / name).write_bytes(content)
    size, file = len(plain["root.img"]), folder / "root.img"
    if verity:
        blocks = (f"--data-blocks={size // 4096}", f"--hash-offset={size}")
        output("veritysetup", "format", "--no-superblock", "--salt=-", *blocks, file, file)
    images = {"kernel": compress.pack(folder / "kernel.img", folder), "root": compress.pack(file, folder, size)}
    manifest = Manifest(id=release, board="lab", architecture="amd64", **images)
    (folder / names.MANIFEST).write_bytes(documents.encode(manifest))
    contents = {f"{name}.zst": (folder / name).read_bytes() for name in plain}
    return Bundle(manifest, contents, {name: (folder / name).read_bytes() for name in contents})
