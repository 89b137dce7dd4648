import pytest
from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.boot import disk as disks
from monok8s.boot.rules.layout import Partition
from monok8s.release import images
from support.bundles import flipped, make_bundle


@pytest.fixture
def path(tmp_path):
    (tmp_path / "disk").write_bytes(b"x" * 100_000)
    return tmp_path / "disk"


def write_root(path, bundle, room, **changes):
    with disks.opened(path) as disk:
        image = replace(bundle.manifest.root, **changes)
        images.write(disk, image, Partition("rootfsB", 512, room), [bundle.packed["root.zst"]])


def test_an_image_of_many_pieces_lands_at_its_offset_and_nowhere_else(path, bundle, monkeypatch):
    monkeypatch.setattr(disks, "PIECE", 16_384)
    write_root(path, bundle, 70_001)
    assert path.read_bytes() == (b"x" * 512 + bundle.plain["root.zst"]).ljust(100_000, b"x")


@pytest.mark.parametrize("claimed", [20_000, 2_000_000])
def test_a_long_image_never_leaves_its_partition(path, monkeypatch, claimed):
    monkeypatch.setattr(disks, "PIECE", 16_384)
    with pytest.raises(Failure, match=r"root\.zst"):
        write_root(path, make_bundle(root_size=2_000_000), 20_000, size=claimed)
    assert path.read_bytes()[20_512:] == b"x" * 79_488


def test_a_disk_that_changes_a_bit_is_found_out(path, bundle, monkeypatch):
    write = disks.Disk.write
    monkeypatch.setattr(disks.Disk, "write", lambda disk, offset, data: write(disk, offset, flipped(data, 7)))
    with pytest.raises(Failure, match="rootfsB does not read back"):
        write_root(path, bundle, 80_000)
