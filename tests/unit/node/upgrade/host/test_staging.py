import itertools
from contextlib import suppress
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from monok8s.addons.cilium import rules as cilium
from monok8s.base import http, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate, layout
from monok8s.model import names
from monok8s.model.flavor import Flavor
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.slot import Slot
from monok8s.upgrade.host import pacing
from monok8s.upgrade.host import stage as staging
from monok8s.upgrade.rules.journal import Stage
from support.bundles import flipped
from support.releases import with_images
from unit.node.rig import DATA_SIZE, NEW, OLD, PowerCut

IMAGES = ["kernel.zst", "root.zst"]
SIGNED = [names.MANIFEST, names.SIGNATURE]


def assert_refused(rig, cause, *, before_writing):
    idle = rig.contents(Slot.B)
    with pytest.raises(Failure, match=cause) as refusal:
        rig.stage()
    assert (rig.journal.stage, rig.journal.detail) == (Stage.FAILED, str(refusal.value))
    if before_writing:
        assert (rig.contents(Slot.B), rig.boot_state.fallback, rig.depot.asked) == (idle, Slot.B, SIGNED)
    else:
        assert rig.boot_state.fallback is None
    with pytest.raises(Failure, match="is not staged"):
        rig.arm()
    rig.assert_safe_at_home()


@pytest.mark.parametrize("rig", Slot, indirect=True)
def test_a_release_lands_in_the_idle_slot_and_nothing_boots_it_yet(rig, new_bundle):
    rig.stage(keep_images=("coredns:1",))
    assert rig.holds(new_bundle)
    assert (rig.journal.stage, rig.journal.slot, rig.journal.from_release) == (Stage.STAGED, rig.home.other, OLD)
    assert rig.done == [("prune", "coredns:1", "etcd:3.6"), ("load", NEW)]
    rig.assert_safe_at_home()
    assert (rig.boot_state.fallback, rig.reboot()) == (None, rig.home)


def test_a_node_on_its_fallback_commits_that_before_it_overwrites_the_bad_slot(rig):
    with disks.opened(paths.DISK) as disk:
        disk.set_boot_state(bootstate.BootState(Slot.B, Slot.A, "install"))
        disk.write_record(bootstate.BAD[Slot.B], bootstate.bad_mark(Slot.B))
    rig.stage()
    rig.assert_safe_at_home()
    with disks.opened(paths.DISK) as disk:
        assert disk.read_record(bootstate.BAD[Slot.B]) == bootstate.ERASED


@pytest.mark.parametrize("file", SIGNED + IMAGES)
@pytest.mark.parametrize("harm", ["changed", "cut off"])
def test_a_damaged_file_is_refused(rig, file, harm):
    data = rig.depot.files[file]
    rig.depot.files[file] = flipped(data, len(data) // 2) if harm == "changed" else data[: len(data) // 2]
    cause = "not signed with this cluster's release key" if file in SIGNED else f"{file} is cut off or changed"
    assert_refused(rig, cause, before_writing=file in SIGNED)


def test_a_missing_file_is_refused(rig):
    del rig.depot.files["root.zst"]
    assert_refused(rig, "root.zst answered with HTTP 404", before_writing=False)


def test_another_key_is_refused(rig, new_bundle, other_key):
    rig.publish(new_bundle, key=other_key)
    assert_refused(rig, "not signed with this cluster's release key", before_writing=True)


@pytest.mark.parametrize(("field", "value"), [("board", "qemu"), ("architecture", "arm64"), ("id", "v1.34.3+22222222")])
def test_a_bundle_for_something_else_is_refused(rig, new_bundle, field, value):
    rig.publish(new_bundle, replace(new_bundle.manifest, **{field: value}))
    assert_refused(rig, f"the bundle is .*{value[-4:]}.*, not ", before_writing=True)


@pytest.mark.parametrize(("part", "partition"), [("kernel", "kernelB"), ("root", "rootfsB")])
def test_an_image_larger_than_its_partition_is_refused(rig, new_bundle, part, partition):
    image = replace(getattr(new_bundle.manifest, part), size=layout.fixed(partition).size + 1)
    rig.publish(new_bundle, replace(new_bundle.manifest, **{part: image}))
    assert_refused(rig, f"{partition} holds", before_writing=True)


def test_a_data_partition_one_byte_too_full_is_refused(rig, new_bundle):
    etcd = sum(file.stat().st_size for file in paths.ETCD.rglob("*"))
    rig.free = int(DATA_SIZE * 0.15) + 2 * etcd + new_bundle.manifest.root.size - 1
    assert_refused(rig, "the data partition has 614 MiB free", before_writing=True)
    rig.free += 1
    rig.stage(attempt="2")
    assert rig.journal.stage is Stage.STAGED


def test_a_slot_that_reads_back_wrong_is_not_armed(rig, monkeypatch):
    write, root = disks.Disk.write, layout.fixed("rootfsB").start
    monkeypatch.setattr(disks.Disk, "write", lambda d, at, data: write(d, at, flipped(data, 7) if at == root else data))
    assert_refused(rig, "rootfsB does not read back", before_writing=False)


def test_a_refused_attempt_is_not_made_again(rig, new_bundle):
    del rig.depot.files["root.zst"]
    with pytest.raises(Failure):
        rig.stage()
    rig.publish(new_bundle)
    rig.stage()
    assert rig.journal.stage is Stage.FAILED


@pytest.mark.parametrize("file", SIGNED + IMAGES)
@pytest.mark.parametrize(("fault", "ranges"), [("drop", True), ("drop", False), ("stall", True)])
def test_a_bad_connection_only_delays(rig, new_bundle, monkeypatch, file, fault, ranges):
    if fault == "stall":
        monkeypatch.setattr(http, "STALL", 0.2)
    rig.depot.faults[file], rig.depot.ranges = fault, ranges
    # The agent asks again after such an end.
    with suppress(Unreachable):
        rig.stage()
    monkeypatch.setattr(http, "STALL", 20)
    rig.stage()
    assert (rig.journal.stage, rig.holds(new_bundle), rig.depot.faults) == (Stage.STAGED, True, {})


@pytest.mark.parametrize("step", staging.STEPS)
def test_a_stage_that_is_cut_short_resumes_and_fetches_no_image_twice(rig, new_bundle, cut_before, step):
    cut_before(step, rig.stage)
    rig.assert_safe_at_home()
    assert (rig.reboot(), rig.journal.stage) == (Slot.A, Stage.STAGING)
    with pytest.raises(Failure, match="is not staged"):
        rig.arm()
    rig.stage()
    assert (rig.journal.stage, rig.holds(new_bundle)) == (Stage.STAGED, True)
    assert [file for file in rig.depot.asked if file in IMAGES] == IMAGES


def test_a_half_written_slot_is_no_fallback_and_no_image_is_fetched_again(rig, new_bundle, monkeypatch):
    write, middle = disks.Disk.write, layout.fixed("rootfsB").start + 32_768

    def cut(disk, offset, data):
        if offset == middle:
            raise PowerCut
        write(disk, offset, data)

    with monkeypatch.context() as patch, pytest.raises(PowerCut):
        patch.setattr(disks, "PIECE", 16_384)
        patch.setattr(disks.Disk, "write", cut)
        rig.stage()
    assert (rig.boot_state.fallback, rig.reboot(), rig.holds(new_bundle)) == (None, Slot.A, False)
    rig.depot.asked.clear()
    rig.stage()
    assert (rig.depot.asked, rig.holds(new_bundle)) == (SIGNED, True)
    assert not paths.DOWNLOADS.exists()


@pytest.fixture
def half_fetched(rig, new_bundle, monkeypatch):
    """The part of the root that had arrived when the power went."""
    rig.depot.faults["root.zst"] = "drop"

    def cut(_):
        raise PowerCut

    with monkeypatch.context() as patch, pytest.raises(PowerCut):
        patch.setattr(http.time, "sleep", cut)
        rig.stage()
    rig.reboot()
    rig.depot.sent.clear()
    (part,) = paths.DOWNLOADS.iterdir()
    return part


def test_a_whole_image_resumes_after_a_reboot(rig, new_bundle, half_fetched):
    size, held = len(new_bundle.packed["root.zst"]), half_fetched.stat().st_size
    rig.stage()
    assert (held, rig.depot.sent[len(SIGNED) :]) == (size // 2, [size - held])
    assert rig.holds(new_bundle) and not paths.DOWNLOADS.exists()


@pytest.mark.parametrize("left", [b"torn", bytes(1 << 20)], ids=["short", "too long"])
def test_a_damaged_part_is_fetched_again(rig, new_bundle, half_fetched, left):
    half_fetched.write_bytes(left)
    rig.stage()
    assert (rig.journal.stage, rig.holds(new_bundle)) == (Stage.STAGED, True)


def test_another_releases_part_is_gone_before_the_room_is_checked(rig, half_fetched):
    half_fetched.rename(half_fetched.with_name("another"))
    rig.free = 0
    with pytest.raises(Failure):
        rig.stage()
    assert not paths.DOWNLOADS.exists()


@pytest.mark.parametrize("has_images", [True, False])
def test_a_slot_that_holds_the_release_is_not_written_and_its_images_stay(rig, monkeypatch, has_images):
    rig.staged_images = with_images("registry.k8s.io/pause:3.10").images
    rig.stage()
    paths.JOURNAL.unlink()
    for record in (rig.depot.asked, rig.done, *(() if has_images else (rig.loaded,))):
        record.clear()
    monkeypatch.setattr(disks.Disk, "write_all", lambda *_: pytest.fail("the slot was written"))
    rig.stage(attempt="2")
    assert (rig.journal.stage, rig.depot.asked) == (Stage.STAGED, SIGNED)
    assert [step for step, *_ in rig.done] == (["load"] if has_images else ["prune", "load"])


def test_a_slot_that_held_the_release_and_has_decayed_is_written_again(rig, new_bundle):
    rig.stage()
    with disks.opened(paths.DISK) as disk:
        disk.write(layout.fixed("rootfsB").start + 8192, bytes(4096))
    assert not rig.holds(new_bundle)
    rig.stage(attempt="2")
    assert rig.holds(new_bundle)


def test_nothing_is_staged_over_an_open_hop(rig):
    rig.stage()
    rig.arm()
    armed = rig.journal
    with pytest.raises(Unreachable, match="has not ended"):
        rig.stage(attempt="2")
    assert (rig.journal, rig.marked) == (armed, True)


@pytest.mark.parametrize(("profile", "rest"), [("fast", 0), ("balanced", 1), ("safe", 2), ("of-a-later-release", 1)])
def test_each_piece_is_followed_by_its_profiles_rest(rig, monkeypatch, profile, rest):
    rests = []
    # Each write seems to take two seconds, which is also the longest rest.
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=itertools.count(0, 2).__next__, sleep=rests.append))
    monkeypatch.setattr(disks, "PIECE", 32_768)
    rig.stage(flash_profile=profile)
    # The pieces of `safe` are so small that the download on the data partition has one too.
    assert rests == ([rest] * (4 + (profile == "safe")) if rest else [])


def test_another_flavor_is_refused_before_anything_is_written(rig, new_bundle):
    rig.publish(new_bundle, replace(new_bundle.manifest, flavor=Flavor.ALPINE))
    assert_refused(rig, "runs debian, and an upgrade to alpine", before_writing=True)


def test_a_release_that_skips_a_minor_of_the_nodes_cilium_is_refused(rig, new_bundle):
    running, rig.staged_images = (with_images(*pin.names).images for pin in cilium.PINS[0:3:2])
    rig.machine = rig.machine._replace(
        config=NodeConfig(cni_plugin="cilium"), release=replace(rig.machine.release, images=running)
    )
    rig.publish(new_bundle)
    with pytest.raises(Failure, match=r"Cilium cannot go from 1\.18 to 1\.20"):
        rig.stage()
    with pytest.raises(Failure, match="is not staged"):
        rig.arm()
