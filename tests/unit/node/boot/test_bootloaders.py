"""One suite for every `Bootloader`. `bootstate.choose` stands for the firmware, and each real one is held to it."""

import os

import pytest

from monok8s.base.units import GIB
from monok8s.boot import disk as disks
from monok8s.boot import loaders
from monok8s.boot.rules import bootstate
from monok8s.model.slot import Slot
from monok8s_pulumi.workstation import boards

A, B = Slot.A, Slot.B


@pytest.fixture
def disk(tmp_path):
    (path := tmp_path / "disk").touch()
    os.truncate(path, GIB)
    return path


@pytest.fixture(params=["lab", "qemu", "mono-gateway", "uefi-amd64"])
def loader(request, disk, tmp_path):
    loader = loaders.of(boards.find(request.param).board, disk, tmp_path)
    loader.install("nonce")
    return loader


@pytest.fixture
def boot(disk):
    def boot():
        with disks.opened(disk) as opened:
            return (choice := bootstate.choose(opened.read_record, opened.erase_record)) and choice.slot

    return boot


def fail(disk, slot):
    with disks.opened(disk) as opened:
        opened.write_record(bootstate.BAD[slot], bootstate.bad_mark(slot))


def test_a_trial_starts_once(loader, boot):
    loader.try_once(B)
    assert (boot(), boot(), loader.committed()) == (B, A, A)


def test_a_cancelled_trial_never_starts(loader, boot):
    loader.try_once(B)
    loader.cancel()
    assert boot() is A


@pytest.mark.parametrize(("with_fallback", "then"), [(True, A), (False, None)])
def test_a_committed_slot_starts_until_it_goes_bad(loader, boot, disk, with_fallback, then):
    loader.commit(B, with_fallback=with_fallback)
    assert (boot(), boot(), loader.committed()) == (B, B, B)
    fail(disk, B)
    assert boot() is then


def test_a_disabled_slot_is_neither_tried_nor_fallen_back_to(loader, boot, disk):
    loader.commit(A, with_fallback=True)
    loader.try_once(B)
    loader.disable(B)
    fail(disk, A)
    assert boot() is None


def test_a_bad_slot_starts_again_once_it_is_enabled(loader, boot, disk):
    fail(disk, B)
    loader.enable(B)
    loader.commit(B, with_fallback=False)
    assert boot() is B


def test_with_all_slots_disabled_the_rescue_system_starts(loader, boot):
    loader.commit(B, with_fallback=True)
    loader.try_once(A)
    loader.disable_all(B)
    assert (boot(), loader.has_state()) == (None, True)


def test_a_new_install_keeps_nothing_of_the_last(loader, boot):
    loader.disable_all(A)
    loader.try_once(B)
    loader.erase()
    assert (boot(), loader.has_state()) == (None, False)
    loader.install("another")
    assert (boot(), loader.check_state()) == (A, "both copies are valid")
