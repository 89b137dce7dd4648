"""A Mono Gateway's sysfs and devices, as files."""

import zlib

from msgspec.structs import replace

from monok8s.boot.uboot import scripts as uboot
from monok8s.model.hardware import Light
from monok8s_pulumi.workstation import boards

_BUILT_IN = boards.find("mono-gateway").board
# As a board of its owner's has them, with a driver for the LED.
_LIGHTS = {
    "installer": Light(leds={"status:red": 100, "status:green": 25}, blink=True),
    "booting": Light(leds={"status:white": 100}, blink=True),
    "up": Light(leds={"status:white": 100}),
    "failed": Light(leds={"status:red": 100}),
}
HARDWARE = replace(_BUILT_IN.hardware, lights=_LIGHTS)
MONO = replace(_BUILT_IN, hardware=HARDWARE)
BOOTCMD = uboot.bootcmd(MONO)
EMMC_ENVIRONMENT = 0x300000
STOCK = {"bootcmd": "run emmc || run recovery", "recovery": "sf probe 0:0; bootm ${loadaddr}", "unknown": "a=b c"}


def put(folder, **attributes):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in attributes.items():
        (folder / name).write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())
    return folder


def environment(variables):
    body = b"".join(f"{name}={value}\0".encode() for name, value in variables.items()).ljust(0x2000 - 4, b"\0")
    return zlib.crc32(body).to_bytes(4, "little") + body


def add_environments(root, nor, emmc, number=3):
    for index in range(5):
        label = "uboot-env" if index == number else f"firmware{index}"
        put(root / f"sys/class/mtd/mtd{index}", name=label)
        put(root / f"sys/class/mtd/mtd{index}ro", name=label)
    firmware = b"\xa5" * EMMC_ENVIRONMENT
    put(root / "dev", **{f"mtd{number}": nor.ljust(0x10000, b"\xff")}, mmcblk0=firmware + emmc + firmware)
    return root / f"dev/mtd{number}", root / "dev/mmcblk0"


def add_interface(sys, name, address, driver="sdk"):
    folder = put(sys / "class/net" / name, address="02:00:00:00:00:0a", carrier=1)
    put(folder / "statistics", rx_packets=7, tx_packets=5)
    if driver == "sdk":
        put(folder, device_addr=address)
    else:
        device = sys / f"devices/1a00000.fman/{address}.ethernet" / ("dpaa-ethernet.0" if driver == "nested" else "")
        (folder / "device").symlink_to(put(device))


def add_eeprom(sys, serial, magic=b"MAGC"):
    put(sys / "bus/i2c/devices/7-0050", eeprom=magic.ljust(0x28, b"\0") + serial.ljust(64, b"\xff") + b"MACS")
