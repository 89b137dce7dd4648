"""QEMU's command line for the boards `qemu`, `qemu-arm64` and `qemu-uefi`."""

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
# Every start finds the NVRAM blank. With no flash chip for it, OVMF would keep it in a file on the boot partition.
_UEFI = {
    "amd64": (
        *("-drive", "if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd"),
        *("-drive", "if=pflash,format=raw,snapshot=on,file=/usr/share/OVMF/OVMF_VARS_4M.fd"),
    ),
    "arm64": ("-bios", "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd"),
}
_BUSES = {"virtio": "virtio-blk-pci", "nvme": "nvme", "sata": "ide-hd", "usb": "usb-storage"}


def bare(architecture: str, *, kvm: bool, machine: str = "") -> list[str]:
    """The command for a machine with only processors, and a console on standard input and output."""
    model = _MODELS[architecture]
    accelerator = ["-accel", "kvm", "-cpu", "host"] if kvm else ["-accel", "tcg", "-cpu", model.cpu]
    console = ["-display", "none", "-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"]
    return [model.program, "-nodefaults", "-machine", machine or model.machine, "-smp", "2", *accelerator, *console]


def board(architecture: str, *, kvm: bool) -> list[str]:
    return [
        *bare(architecture, kvm=kvm),
        *("-m", "4G", "-bios", f"/usr/lib/u-boot/{_MODELS[architecture].u_boot}", "-rtc", "base=utc"),
        *("-device", "i6300esb", "-action", "watchdog=reset", "-device", "virtio-rng-pci"),
    ]


def uefi(architecture: str, *, kvm: bool) -> list[str]:
    """The PC has its chipset's watchdog and a screen, and the arm64 machine has neither."""
    is_pc = architecture == "amd64"
    return [
        *bare(architecture, kvm=kvm, machine="q35" * is_pc),
        *("-m", "4G", *_UEFI[architecture], "-rtc", "base=utc", "-boot", "menu=on,splash-time=0"),
        *("-action", "watchdog=reset", "-device", "virtio-rng-pci", "-device", "qemu-xhci"),
        *("-device", "VGA,romfile=") * is_pc,
    ]


def with_tpm(command: list[str], architecture: str, state: str) -> list[str]:
    """The command, for a machine with a TPM whose memory is that file."""
    socket = "/dev/shm/tpm"
    swtpm = f'swtpm socket --tpm2 --daemon --tpmstate "backend-uri=file://$0" --ctrl type=unixio,path={socket}'
    device = "tpm-crb" if architecture == "amd64" else "tpm-tis-device"
    attached = ("-chardev", f"socket,id=tpm,path={socket}", "-tpmdev", "emulator,id=tpm,chardev=tpm")
    return ["sh", "-c", f'{swtpm} && exec "$@"', state, *command, *attached, "-device", f"{device},tpmdev=tpm"]


def disk(name: str, source: str, serial: str = "", bus: str = "virtio", options: str = "") -> list[str]:
    """The arguments for one disk. Disks are numbered in argument order. A flush reaches the host's disk."""
    device = f"{_BUSES[bus]},drive={name}" + f",serial={serial}" * bool(serial) + options
    return ["-drive", f"if=none,id={name},cache=writeback,{source}", "-device", device]


def cd(file: str) -> list[str]:
    """The firmware tries it first."""
    drive = f"if=none,id=cd,media=cdrom,format=raw,file={file}"
    return ["-device", "virtio-scsi-pci", "-drive", drive, "-device", "scsi-cd,drive=cd,bootindex=0"]


def usb_stick(architecture: str, file: str) -> list[str]:
    drive = f"if=none,id=stick,format=raw,readonly=on,file={file}"
    return ["-device", _MODELS[architecture].usb, "-drive", drive, "-device", "usb-storage,drive=stick"]


def network(backend: str, mac: str, model: str = "virtio-net-pci", name: str = "net") -> list[str]:
    return ["-netdev", f"{backend},id={name}", "-device", f"{model},netdev={name},mac={mac},romfile="]
