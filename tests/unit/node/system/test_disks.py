from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.system import disks
from unit.node.rig import BOARD, move_paths


def test_each_kind_of_disk_is_found_by_its_serial(monkeypatch, tmp_path):
    move_paths(monkeypatch, tmp_path)
    files.write(paths.SYS / "block/vda/serial", "VIRTIO")
    files.write(paths.SYS / "block/nvme0n1/device/serial", "NVME     \n")
    files.write(paths.SYS / "block/sda/device/vpd_pg80", b"\0\x80\0\x08    SATA")
    files.write(paths.SYS / "block/loop0/size", "0")
    # A hub has a serial too.
    for name, hub in (("sdb", paths.SYS / "devices/usb1"), ("sdc", paths.SYS / "devices/usb2")):
        for directory, serial in ((hub, "HUB"), (hub / "1-1", "USB")):
            files.write(directory / "idVendor", "1")
            files.write(directory / "serial", serial)
        (hub / "1-1/block" / name).mkdir(parents=True)
        (paths.SYS / "block" / name).symlink_to(hub / "1-1/block" / name)
    board = replace(BOARD, emulator=None)
    found = {serial: sorted(disk.name for disk in each) for serial, each in disks.by_serial(board).items()}
    assert found == {"VIRTIO": ["vda"], "NVME": ["nvme0n1"], "SATA": ["sda"], "USB": ["sdb", "sdc"]}
