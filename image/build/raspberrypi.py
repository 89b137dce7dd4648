"""What a Raspberry Pi's firmware reads. It starts U-Boot, which is UEFI enough for the selector."""

import shutil
from pathlib import Path

# enable_uart also fixes the clock that the Pi 4's serial port runs by.
_CONFIG = "kernel=u-boot.bin\narm_64bit=1\nenable_uart=1\n"
# Each file on the partition, with the one that it is copied from.
_FILES = {
    "rpi4": {name: name for name in ("start4.elf", "fixup4.dat", "bcm2711-rpi-4-b.dtb", "bcm2711-rpi-400.dtb")},
    "rpi5": {
        "bcm2712-rpi-5-b.dtb": "bcm2712-rpi-5-b.dtb",
        # Versions of the firmware differ in their name for the D0 chip's tree.
        **dict.fromkeys(("bcm2712-d-rpi-5-b.dtb", "bcm2712d0-rpi-5-b.dtb"), "bcm2712-d-rpi-5-b.dtb"),
    },
}


def lay_out(model: str, found: Path, out: Path) -> None:
    for name, source in ({"u-boot.bin": "u-boot.bin"} | _FILES[model]).items():
        shutil.copyfile(found / source, out / name)
    # The Pi 5 would refuse a system that its maker's tools have not marked as fit for it.
    (out / "config.txt").write_text(_CONFIG + "os_check=0\n" * (model == "rpi5"))
