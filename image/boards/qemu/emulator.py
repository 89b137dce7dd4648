"""QEMU's command line for the boards `qemu` and `qemu-arm64`."""

from typing import NamedTuple


class _Model(NamedTuple):
    program: str
    machine: str
    # `max` is slower without KVM.
    cpu: str
    u_boot: str
    usb: str


_MODELS = {
    # On q35 U-Boot leaves ACPI and its timer off, and Linux then stalls at times. The 32-bit build, because Linux
    # crashed early after the 64-bit one. Neither has an xHCI driver.
    "amd64": _Model("qemu-system-x86_64", "pc", "qemu64", "qemu-x86/u-boot.rom", "usb-ehci"),
    "arm64": _Model("qemu-system-aarch64", "virt,gic-version=max", "cortex-a72", "qemu_arm64/u-boot.bin", "qemu-xhci"),
}


def bare(architecture: str, *, kvm: bool) -> list[str]:
    """The command for a machine with only processors, and a console on standard input and output."""
    model = _MODELS[architecture]
    accelerator = ["-accel", "kvm", "-cpu", "host"] if kvm else ["-accel", "tcg", "-cpu", model.cpu]
    console = ["-display", "none", "-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"]
    return [model.program, "-nodefaults", "-machine", model.machine, "-smp", "2", *accelerator, *console]


def board(architecture: str, *, kvm: bool) -> list[str]:
    return [
        *bare(architecture, kvm=kvm),
        *("-m", "4G", "-bios", f"/usr/lib/u-boot/{_MODELS[architecture].u_boot}", "-rtc", "base=utc"),
        *("-device", "i6300esb", "-action", "watchdog=reset", "-device", "virtio-rng-pci"),
    ]


def disk(name: str, source: str, serial: str = "") -> list[str]:
    """The arguments for one disk. Disks are numbered in argument order. A flush reaches the host's disk."""
    device = f"virtio-blk-pci,drive={name}" + f",serial={serial}" * bool(serial)
    return ["-drive", f"if=none,id={name},cache=writeback,{source}", "-device", device]


def usb_stick(architecture: str, file: str) -> list[str]:
    drive = f"if=none,id=stick,format=raw,readonly=on,file={file}"
    return ["-device", _MODELS[architecture].usb, "-drive", drive, "-device", "usb-storage,drive=stick"]


def network(backend: str, mac: str) -> list[str]:
    return ["-netdev", f"{backend},id=net", "-device", f"virtio-net-pci,netdev=net,mac={mac},romfile="]
