"""The power-cut sweep: every write of two upgrades is replayed, whole and torn, and real firmware starts the result."""

import itertools
import random
from collections import Counter

from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate, layout
from monok8s.model.slot import Slot
from monok8s.release import images
from support import depot
from support.lab import qemu, writelog
from support.lab.bootchain import FIRMWARE, SLOW, STARTING, VERSIONS

DATA = layout.data(12 << 30).start
SAMPLES = 5


def record(device, installed):
    """Returns a copy of the disk that has taken two upgrades."""
    disk = qemu.copy_disk(installed, device.folder / "upgraded.img")
    for version in VERSIONS:
        device.recipe(version)
    with depot.serving("127.0.0.1", device.depot_file) as url:
        port = int(url.rpartition(":")[2])
        with qemu.Machine(device.board, disk, http_port=port, write_log=device.folder / "writes") as machine:
            machine.expect(STARTING, SLOW)
            device.settle(machine)
            for version, slot in zip(VERSIONS[1:], "BA", strict=True):
                started = device.upgrade(machine, version)
                assert started.group("release", "slot", "trial") == (device.recipe(version).id, slot, " on trial")
            device.shell(machine, "sync")
    return disk


class Judge:
    """Which release a slot holds whole. It hashes a slot again only after a write to it."""

    def __init__(self, opened, manifests):
        self._disk, self._manifests, self._known = opened, manifests, {}

    def note(self, state):
        for slot in Slot:
            if any(state.touches(*layout.fixed(f"{part}{slot}")[1:]) for part in ("kernel", "rootfs")):
                self._known.pop(slot, None)

    def release(self, slot):
        if slot not in self._known:
            whole = (
                m.id for m in self._manifests if all(images.is_written(self._disk, *pair) for pair in m.placed(slot))
            )
            self._known[slot] = next(whole, None)
        return self._known[slot]


def choice(records):
    after = dict(records)
    return bootstate.choose(after.__getitem__, lambda offset: after.update({offset: bootstate.ERASED}))


def run(device, installed, upgraded, tmp_path):
    log, disk = device.folder / "writes", qemu.copy_disk(installed, tmp_path / "disk.img")
    spans = [entry.span if isinstance(entry, writelog.Write) else None for entry in writelog.entries(log)]
    boot = layout.fixed("boot")
    assert min(span.start for span in spans if span) >= boot.start + boot.size > FIRMWARE.stop
    boundaries = sum(1 for last, entry in itertools.pairwise(spans) if last and not entry)
    sampled = set(random.Random(0).sample(range(3 * boundaries), SAMPLES))
    _, records_start, records_size = layout.fixed("bootstate")
    counts, seen = Counter(), set()
    with disks.opened(disk) as opened:
        judge = Judge(opened, [device.bundle(version).manifest for version in VERSIONS])
        for number, state in enumerate(
            writelog.replay(log, disk, singly=range(records_start, records_start + records_size))
        ):
            judge.note(state)
            offsets = (*bootstate.COPIES, bootstate.TRIAL, *bootstate.BAD.values())
            records = {offset: opened.read_record(offset) for offset in offsets}
            chosen, stored = choice(records), bootstate.state(records.__getitem__)
            assert chosen and stored, state
            # Not only the slot that starts, but each that a further cut or failure could lead to.
            assert all(judge.release(slot) for slot in {chosen.slot, stored.committed, stored.fallback} - {None}), state
            counts["torn" if state.tear else "whole"] += 1
            kind = tuple(record if bootstate.unpack(record) else any(record) for record in records.values())
            if kind in seen and number not in sampled:
                continue
            counts["sampled" if kind in seen else "distinct"] += 1
            with qemu.Machine(device.board, disk, snapshot=True) as machine:
                found = machine.expect(STARTING, SLOW)
                assert (found["slot"], bool(found["trial"])) == chosen, state
                assert found["release"] == judge.release(chosen.slot)
                if kind in seen:
                    device.settle(machine)
            seen.add(kind)
    print(f"writes {state.writes}, flushes {state.flushes}, states {dict(counts)}")
    assert counts["distinct"] >= 10
    with disks.opened(disk) as replayed, disks.opened(upgraded) as real:
        assert replayed.read(DATA, 256 << 20) == real.read(DATA, 256 << 20), "the log is not the whole record"
    disk.unlink()
