"""The bytes that a node fetches for an upgrade, and the memory of the process that writes the slot.

The node's own code runs here, on a disk file, against a release repository on loopback. casync is given the same two
images, with its default chunks; it is charged the chunks that the old images lack, and its index.
"""

import json
import os
import random
import subprocess
import sys

from bench import lab
from bench.figures import Figure
from monok8s.base import files
from monok8s.boot.rules import layout
from monok8s.model.slot import Slot
from monok8s.release.rules.manifest import Manifest
from monok8s_pulumi.build import export, patching
from support import packed
from support.bundles import output
from support.depot import serving
from support.lab.workstation import Workstation

MB = 1e6
PACKAGES = {"casync": "casync"}
_STAGE = r"""
import re, sys
from pathlib import Path
from monok8s.upgrade.host import assembly
from monok8s.boot import disk
from monok8s.upgrade.host import pacing
from monok8s.base import http, paths
from monok8s.upgrade.host.slot_writer import SlotWriter
from monok8s.base import documents
from monok8s.boot.rules import layout
from monok8s.model.slot import Slot
from monok8s.release.rules.manifest import Manifest

url, pace = sys.argv[2], pacing.Pace("fast")
manifest = documents.decode(http.fetch(f"{url}/manifest.json"), Manifest, url)
paths.DOWNLOADS = Path(sys.argv[1]).with_name("downloads")
with disk.opened(Path(sys.argv[1])) as opened:
    for (image, own), (_, idle) in zip(manifest.placed(Slot.A), manifest.placed(Slot.B)):
        writers = (SlotWriter(opened, partition, pace) for partition in (own, idle))
        patch = f"{url}/patch" * (image is manifest.root)
        assembly.write(image, f"{url}/{image.file}", patch, *writers, lambda chunks, *_: chunks)
print(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
"""


def _manifest(bundle):
    return files.load(bundle / "manifest.json", Manifest)


def _unpacked(bundle, scratch):
    for image, partition in _manifest(bundle).placed(Slot.A):
        export.unpack(bundle, image, scratch / "image")
        yield scratch / "image", partition


def staged(old, new, scratch, patch=None):
    """The MB sent, and the writer's peak in MiB."""
    (disk := scratch / "disk").write_bytes(b"")
    os.truncate(disk, layout.fixed("rootfsB").start + layout.fixed("rootfsB").size)
    for image, partition in _unpacked(old, scratch) if old else ():
        output("dd", f"if={image}", f"of={disk}", "bs=1M", f"seek={partition.start >> 20}", "conv=notrunc,fsync")
    served = {file.name: memoryview(file.read_bytes()) for file in [*new.iterdir(), *filter(None, [patch])]}
    sent = []
    with serving("127.0.0.1", served.__getitem__, sent=sent) as url:
        peak = subprocess.check_output([sys.executable, "-c", _STAGE, disk, url])
    disk.unlink()
    return sum(sent) / MB, int(peak) / 1024


def _casync(old, new, scratch):
    def chunked(bundle):
        store, indexes = scratch / f"{bundle.name}.castr", scratch / f"{bundle.name}.json"
        if not store.exists():
            sizes = []
            for image, _ in _unpacked(bundle, scratch):
                output("casync", "make", f"--store={store}", scratch / "index.caibx", image)
                sizes.append((scratch / "index.caibx").stat().st_size)
            indexes.write_text(json.dumps(sizes))
        return {file.name: file.stat().st_size for file in store.rglob("*.cacnk")}, json.loads(indexes.read_text())

    (held, _), (wanted, indexes) = chunked(old), chunked(new)
    return (sum(size for name, size in wanted.items() if name not in held) + sum(indexes)) / MB


def _bundles(folder):
    workstation = Workstation(folder, "unused")
    workstation.make("venv")
    try:
        found = {version: lab.built(workstation, version) for version in (lab.EARLIER, lab.OLD, lab.NEW)}
        # More than a block, so that all that follows it in the root moves.
        with (workstation.checkout / "node-runtime/monok8s/hardware/leds.py").open("a") as source:
            source.write(f"CHANGE = {random.Random(0).randbytes(2500).hex()!r}\n")
        return found | {"changed": lab.built(workstation, lab.NEW)}
    finally:
        workstation.discard()


def _fetched(folder):
    built = _bundles(folder)
    sizes = {version: [sum(image.file_size for image in _manifest(built[version]).files) / MB] for version in built}
    for version in (lab.OLD, lab.NEW):
        yield Figure(f"The full image of {version}", "MB", sizes[version], at_most=220)
    for title, first, second, share, most in (
        ("a change to node-runtime", lab.NEW, "changed", None, sizes[lab.NEW][0] / 100),
        (f"{lab.EARLIER} to {lab.OLD}", lab.EARLIER, lab.OLD, 1 / 4, None),
        (f"{lab.OLD} to {lab.NEW}", lab.OLD, lab.NEW, 2 / 5, 80),
    ):
        old, new, name = built[first], built[second], f"Fetched for {title}"
        casync, sent = [_casync(old, new, folder)], [staged(old, new, folder)[0]]
        yield Figure(name, "MB", sent, at_most=most)
        yield Figure(name, "MB", sent, "casync", casync, 1 if most else None)
        if share:
            patching.write(old, _manifest(old).root, new, _manifest(new).root, folder / "patch")
            sent, peak = staged(old, new, folder, folder / "patch")
            yield Figure(f"{name}, with upgrade.deltas", "MB", [sent], "casync", casync, share)
            yield Figure("  its writer's peak", "MiB", [peak], at_most=64)


def _writers_peaks(runs, folder):
    peaks = {}
    for size in (100, 1000):
        root = b"".join(packed.noise(seed, 2048) for seed in range(size))
        packed.pack(bundle := folder / str(size), "v1.34.3+00000000", root)
        (bundle / "root.img").unlink()
        peaks[size] = [staged(None, bundle, folder)[1] for _ in range(runs)]
    yield Figure("The writer's peak for 1000 MiB", "MiB", peaks[1000], "for 100 MiB", peaks[100], at_most=1.1)


def measure(runs, folder):
    """The bytes are counted once, since they are the same each time."""
    yield from _fetched(folder)
    yield from _writers_peaks(runs, folder)
