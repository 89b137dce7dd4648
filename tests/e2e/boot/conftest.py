"""For each boot chain's module, which has its own `device` and `installed`."""

import pytest

from support.lab import qemu, sweep


@pytest.fixture(scope="module")
def upgraded(device, installed):
    """Two upgrades later, the second over its own fallback, with every write on record."""
    return sweep.record(device, installed)


@pytest.fixture
def disk(upgraded, tmp_path):
    """Slot A is committed, and B is its fallback."""
    yield qemu.copy_disk(upgraded, tmp_path / "disk.img")
    (tmp_path / "disk.img").unlink()
