"""The schema of a board's board.json. docs/reference/board-json.md describes each key."""

from typing import Annotated, Literal

from msgspec import Meta

from monok8s.base.documents import Document, Record
from monok8s.model.hardware import Hardware

Architecture = Literal["amd64", "arm64"]
# These reach U-Boot's shell and the kernel's command line as they are.
_Address = Annotated[str, Meta(pattern=r"\A0x[0-9a-fA-F]{1,16}\Z")]
_Word = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,62}\Z")]
_Name = Annotated[str, Meta(pattern=r"\A[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?\Z")]
_Arguments = Annotated[str, Meta(pattern=r"\A[-A-Za-z0-9 ._,:=@/+${}]{0,200}\Z")]


class Commit(Record, frozen=True, kw_only=True):
    git: Annotated[str, Meta(pattern=r"\A(https?|git)://[^\s@]+\Z")]
    commit: Annotated[str, Meta(pattern=r"\A[0-9a-f]{40}\Z")]


class CompiledTree(Record, frozen=True, kw_only=True):
    """A device tree that the board's owner supplies."""

    # In the board's directory, or else in the project's.
    file: _Word
    # Strings that it must hold. A tree that was written for other drivers leaves a board without a network.
    compatible: tuple[str, ...] = ()


class Kernel(Record, frozen=True, kw_only=True):
    """How the kernel is built. A file is in the board's directory, or as `vendor:PATH` in the vendor's repository."""

    source: Literal["debian"] | Commit = "debian"
    vendor: Commit | None = None
    patches: tuple[str, ...] = ()
    # make's targets, such as defconfig.
    base: tuple[_Word, ...] = ("alldefconfig",)
    # Each is in the board's directory, or else in kernel/fragments.
    fragments: tuple[str, ...] = ()
    compiled_device_tree: CompiledTree | None = None
    # Source files. With a compiled tree, they change that.
    device_tree: tuple[str, ...] = ()
    # Under the kernel's arch/*/boot/dts: where the device tree's includes are.
    device_tree_folders: tuple[_Word, ...] = ()


class UBoot(Record, frozen=True, kw_only=True):
    interface: Literal["mmc", "nvme", "scsi", "usb", "virtio"]
    device: Annotated[int, Meta(ge=0, le=9)] = 0
    # 1 MiB for the boot script and the records that it reads.
    scratch_address: _Address
    # 258 MiB: a FIT, then its ramdisk and its device tree.
    fit_address: _Address
    # 64 MiB for the unpacked kernel.
    kernel_address: _Address
    bootargs: _Arguments
    # Linux's name for the serial console.
    console: _Word
    # The names in /boot under which the board's stock boot command looks for a device tree.
    device_tree_names: tuple[_Word, ...] = ()
    # A variable of the stock environment, run when not even the rescue system starts.
    last_resort: _Word | None = None
    # Built with CONFIG_SYS_REDUNDAND_ENVIRONMENT, which changes what `env import` takes.
    redundant_environment: bool = False


class Uefi(Record, frozen=True, kw_only=True):
    """The board starts Debian's own kernel through UEFI."""

    bootargs: _Arguments
    # Linux's names for those that get a login prompt, where the machine has them.
    consoles: tuple[_Word, ...]
    # For a machine with no UEFI of its own: the disk carries one, so only an image of the disk can install it.
    firmware: Literal["rpi4", "rpi5"] | None = None


class Board(Document, frozen=True, kw_only=True):
    # Bundles, catalogs and Nodes go by this, so a device keeps it from its flash on.
    name: _Name
    # The hardware. An installer flashes the bundle of any board that has its own board's.
    machine: _Name | None = None
    architecture: Architecture
    # Empty with UEFI, where each device has its own.
    disk: Annotated[str, Meta(pattern=r"\A(/dev/[a-z][a-z0-9]*)?\Z")] = ""
    interface: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,14}\Z")]
    # True where the kernel is someone else's, so that nothing may set a value which the whole kernel shares.
    shared_kernel: bool = False
    # What runs the device in the lab. None for real hardware.
    emulator: Literal["container", "qemu"] | None = None
    kernel: Kernel | None = None
    uboot: UBoot | None = None
    uefi: Uefi | None = None
    hardware: Hardware = Hardware()

    @property
    def has_bootloader(self) -> bool:
        """False only for a container in the lab, which needs no boot files and no installer's medium."""
        return bool(self.uboot or self.uefi)

    @property
    def is_generic(self) -> bool:
        """Whether it stands for any machine of its kind, whose disks, ports and drivers are found as it boots."""
        return self.uefi is not None

    @property
    def firmware_on_disk(self) -> str | None:
        return self.uefi.firmware if self.uefi else None

    @property
    def consoles(self) -> tuple[str, ...]:
        return (self.uboot.console,) if self.uboot else self.uefi.consoles if self.uefi else ()

    @property
    def device_tree_names(self) -> tuple[str, ...]:
        return self.uboot.device_tree_names if self.uboot else ()

    def __post_init__(self) -> None:
        if self.uefi and (self.uboot or self.kernel or self.disk):
            raise ValueError("uefi goes with none of uboot, kernel and disk: it runs Debian's kernel from any disk")
        if self.uboot and not self.disk:
            raise ValueError("uboot needs disk, as in /dev/mmcblk0")
        redundant = bool(self.uboot and self.uboot.redundant_environment)
        if any(bool(copy.redundant_offset) != redundant for copy in self.hardware.environment):
            raise ValueError("uboot.redundantEnvironment and each hardware.environment's redundantOffset go together")
