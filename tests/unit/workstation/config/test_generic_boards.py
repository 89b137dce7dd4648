"""The keys of a device whose board is any machine with UEFI."""

import json

import pytest

from monok8s.base.errors import Failure
from monok8s_pulumi.build.debian import resolving
from monok8s_pulumi.build.media import medium
from monok8s_pulumi.config import parse_config
from monok8s_pulumi.config.checks import fixed
from monok8s_pulumi.workstation import boards
from unit.workstation.config.test_parse import raw, refusal


def stack(board="uefi-amd64", **keys):
    devices = {"cp1": {"role": "control-plane", "board": board, "address": "10.0.0.2/24"} | keys}
    return raw({"version": "1.36.8", "devices": devices})


@pytest.mark.parametrize("written", ["02:00:5e:10:00:0a", "02-00-5E-10-00-0A", " 02:00:5E:10:00:0A "])
def test_a_port_is_named_by_its_mac_address_however_that_is_written(written):
    device = parse_config(stack(interface=written, disk="WD-WX12 34")).devices["cp1"]
    assert (device.interface, device.disk) == ("02:00:5e:10:00:0a", "WD-WX12 34")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"interface": "02:00:5e:10:00"}, "is not a MAC address"),
        ({"disk": "dev/sda"}, "neither a disk's serial nor its path"),
        ({"board": "mono-gateway", "disk": "S4EWNX0R123456"}, "boots only /dev/mmcblk0"),
    ],
)
def test_a_wrong_one_is_refused(keys, said):
    assert said in str(refusal(stack(**keys)))


@pytest.mark.parametrize(("was", "now", "refused"), [("A", "B", True), ("A", "A", False), ("", "B", False)])
def test_a_flashed_device_keeps_its_disk(was, now, refused):
    assert [mistake.path for mistake in fixed.other_disk("cp1", was, now)] == ["devices.cp1.disk"] * refused


def test_a_directory_changes_the_kernels_arguments_and_keeps_the_boards_name(tmp_path):
    (tmp_path / "board.json").write_text(json.dumps({"extends": "uefi-amd64", "uefi": {"bootargs": "intel_iommu=on"}}))
    board = boards.find(str(tmp_path)).board
    assert (board.name, board.uefi.bootargs, board.consoles) == ("uefi-amd64", "intel_iommu=on", ("tty1", "ttyS0"))


@pytest.mark.parametrize(("board", "kind", "other"), [("rpi4", "usb", "disk"), ("uefi-amd64", "recovery", "usb")])
def test_a_medium_that_a_board_lacks_is_refused_with_one_that_it_has(board, kind, other, tmp_path):
    with pytest.raises(Failure, match=f"use `monok8s media {other}`"):
        medium.write(boards.find(board), None, kind, tmp_path)


def test_the_kernel_is_pinned_by_its_versioned_name_and_without_what_installing_it_would_need(debian):
    debian.depends["linux-image-amd64"] = ["linux-image-6.12.1-amd64", "initramfs-tools", "linux-base"]
    ((_, found),) = resolving.current([resolving.debians_kernel("amd64")], {})
    assert [name for name in found.packages if "linux" in name or "initramfs" in name] == ["linux-image-6.12.1-amd64"]
