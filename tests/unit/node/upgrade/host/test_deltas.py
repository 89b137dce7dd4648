"""A node that runs one indexed release stages another."""

import random
import struct
from itertools import pairwise

import pytest

from monok8s.base import http
from monok8s.base.errors import Failure, Unreachable
from monok8s.boot import disk as disks
from monok8s.boot.rules import layout
from monok8s.model.versions import ReleaseId
from monok8s.release.rules import chunks, patches
from monok8s.upgrade.rules.journal import Stage
from monok8s_pulumi.build import patching
from support import packed
from support.bundles import flipped, output
from support.packed import noise, rebuilt
from unit.node.rig import NEW, OLD, PowerCut

pytestmark = pytest.mark.slow
ROOT, PATCH = "root.img.zst", patches.file_name(ReleaseId.parse(OLD))
# It says that the three are 1000 blocks of 4 KiB.
SUPERBLOCK = struct.pack("<1024xI8xB23xI", 0xE0F5E1E2, 12, 1000).ljust(4096)
SYSTEM, PROGRAM, REST = SUPERBLOCK + noise(1, 2992), noise(2, 3000), noise(3, 2000)


def slot(rig, which, size):
    with disks.opened(rig.disk) as disk:
        return disk.read(layout.fixed(f"rootfs{which}").start, size)


@pytest.fixture
def offer(rig, tmp_path):
    old = packed.pack(tmp_path / "old", OLD, SYSTEM + PROGRAM + REST)
    with disks.opened(rig.disk) as disk:
        disk.write(layout.fixed("rootfsA").start, old.plain[ROOT])

    def offer(root, *, patch=False, **options):
        rig.publish(new := packed.pack(tmp_path / "new", NEW, root, **options))
        if patch:
            patching.write(tmp_path / "old", old.manifest.root, tmp_path / "new", new.manifest.root, tmp_path / PATCH)
            rig.depot.files[PATCH] = (tmp_path / PATCH).read_bytes()
        return new

    return offer


def stage(rig, new, **fields):
    """Returns the bytes that the depot has sent."""
    before = slot(rig, "A", 5 << 20)
    rig.stage(**fields)
    assert (rig.journal.stage, slot(rig, "B", len(new.plain[ROOT]))) == (Stage.STAGED, new.plain[ROOT])
    assert slot(rig, "A", 5 << 20) == before
    return sum(rig.depot.sent)


def test_chunks_are_the_same_wherever_the_pieces_end():
    data, dice = SYSTEM + bytes(600_000) + b"an odd end", random.Random(0)
    whole = list(chunks.cut([data]))
    assert b"".join(whole) == data
    assert max(map(len, whole)) == chunks.LARGEST
    for _ in range(10):
        ends = [0, *sorted(dice.sample(range(len(data)), 20)), len(data)]
        assert list(chunks.cut(data[start:end] for start, end in pairwise(ends))) == whole


def test_the_borders_are_those_of_released_bundles():
    assert [len(chunk) // 512 for chunk in chunks.cut([noise(1, 1000)])] == [461, 40, 138, 121, 67, 173]


def test_plain_zstd_unpacks_an_indexed_file_as_earlier_releases_do(offer):
    new = offer(SYSTEM + REST, verity=True)
    assert output("zstd", "-d", stdin=new.packed[ROOT]) == new.plain[ROOT]


@pytest.mark.parametrize("profile", ["fast", "balanced"])
def test_only_what_the_running_slot_lacks_is_fetched_although_the_rest_has_moved(rig, offer, profile):
    new = offer(SYSTEM + noise(4, 3) + PROGRAM + REST)
    assert stage(rig, new, flash_profile=profile) < 2 * chunks.LARGEST < len(new.packed[ROOT]) / 7


def test_a_repeat_is_fetched_once(rig, offer):
    assert stage(rig, offer((noise(4, 3000) + b"\1" * 512) * 4)) < 1.5 * 3000 * 512


@pytest.mark.parametrize("blocks", [1, 128, 129, 128 * 128 + 1])
def test_the_node_computes_the_tree_that_veritysetup_does(rig, offer, blocks):
    new = offer((SYSTEM * 50)[: blocks * 4096], verity=True)
    stage(rig, new)
    assert len(new.packed[ROOT]) not in rig.depot.sent


def test_a_damaged_running_slot_costs_only_its_chunk(rig, offer):
    new = offer(SYSTEM + PROGRAM + REST)
    with disks.opened(rig.disk) as disk:
        disk.write(layout.fixed("rootfsA").start + 1_000_000, b"rot")
    assert stage(rig, new) < 2 * chunks.LARGEST


def test_a_server_without_ranges_sends_the_whole_image(rig, offer):
    new, rig.depot.ranges = offer(SYSTEM + REST + PROGRAM), False
    assert stage(rig, new) >= len(new.packed[ROOT])


@pytest.mark.parametrize("where", [1_700_000, -10], ids=["chunk", "index"])
def test_a_changed_byte_is_refused(rig, offer, where):
    offer(SYSTEM + noise(4, 3000))
    rig.depot.files[ROOT] = flipped(rig.depot.files[ROOT], where)
    with pytest.raises(Failure, match=r"root\.img\.zst is cut off or changed"):
        rig.stage()
    assert rig.journal.stage is Stage.FAILED


@pytest.mark.parametrize(("file", "fault"), [(ROOT, "drop"), (ROOT, "stall"), (PATCH, "drop")])
def test_a_bad_connection_only_delays(rig, offer, monkeypatch, file, fault):
    new = offer(SYSTEM + rebuilt(PROGRAM) + REST, patch=file == PATCH)
    monkeypatch.setattr(http, "STALL", 2)
    rig.depot.faults[file] = fault
    assert stage(rig, new) < len(new.packed[ROOT]) * 0.6
    assert rig.depot.faults == {}


@pytest.mark.parametrize("fault", [PowerCut, Unreachable])
def test_a_second_try_goes_on_where_the_first_has_ended(rig, offer, monkeypatch, fault):
    new, part = offer(noise(4, 12_000)), http.part

    def ending(url, span):
        yield from part(url, chunks.Span(span.start, min(span.end, span.start + 4_500_000)))
        if span.size > 4_500_000:
            raise fault("gone")

    with monkeypatch.context() as patched, pytest.raises(fault):
        patched.setattr(http, "part", ending)
        rig.stage()
    rig.depot.sent.clear()
    assert stage(rig, new) < len(new.packed[ROOT]) - 3_000_000


@pytest.mark.parametrize("segment", [patches.SEGMENT, 300_000])
def test_a_patch_makes_a_rebuilt_program_from_few_bytes(rig, offer, monkeypatch, segment):
    monkeypatch.setattr(patches, "SEGMENT", segment)
    monkeypatch.setattr(patching, "_WINDOW", 3 * segment)
    monkeypatch.setattr(patching, "_MARGIN", segment)
    assert stage(rig, offer(rebuilt(SYSTEM) + PROGRAM + rebuilt(REST) + noise(4, 10), patch=True)) < 50_000


@pytest.mark.parametrize(
    "root",
    [SYSTEM + PROGRAM + REST, SYSTEM + PROGRAM + REST + noise(4, 2000), noise(5, 100)],
    ids=["all", "part", "nothing"],
)
def test_a_patch_is_made_whatever_the_two_roots_share(rig, offer, root):
    stage(rig, offer(root, patch=True))
    assert rig.depot.asked.count(ROOT) == 1, "only the index"


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_patch_is_made_up_for_by_chunks(rig, offer, seed):
    new, dice = offer(SYSTEM + rebuilt(PROGRAM) + REST, patch=True), random.Random(seed)
    patch = rig.depot.files[PATCH]
    at = dice.randrange(60 if seed % 3 else len(patch))
    rig.depot.files[PATCH] = flipped(patch, at) if seed % 2 else patch[:at]
    assert stage(rig, new) < len(new.packed[ROOT]) * 0.6


@pytest.mark.parametrize("copy", [patches.Copy(0, -99, 50), patches.Copy(0, 1 << 40, 50)])
def test_a_patch_that_copies_from_outside_the_slot_is_passed_over(rig, offer, copy):
    new = offer(rebuilt(SYSTEM))
    body = patches.encode([0], bytes(50), [copy], lambda _, size: bytes(size))
    header = b'{"segments": [[%d, 0, 0]]}' % len(body)
    rig.depot.files[PATCH] = patches.LENGTH.pack(len(header)) + header + body
    stage(rig, new)
    assert rig.depot.asked.count(PATCH) == 3
