"""Sorts Debian's unpacked packages into the parts of a UEFI release: unpack.py DEBIAN BASE PARTS

kernel/ is for the root and encryption/ for a Debian root, drivers.img for every initramfs, flashing.img for the
installer's alone, and pi/ for a Raspberry Pi's firmware.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import cpio

_HERE = Path(__file__).parent
_FIRMWARE = "usr/lib/firmware"
_FOR_A_PI = ("usr/lib/raspi-firmware/*4.*", "usr/lib/u-boot/rpi_arm64/*.bin", "usr/lib/**/broadcom/bcm271*.dtb")
_ENCRYPTION = (
    *("usr/sbin/cryptsetup", "usr/bin/systemd-cryptenroll", "usr/lib/*/cryptsetup/*tpm2.so"),
    *(f"usr/lib/*/{name}*.so*" for name in ("libcryptsetup", "libjson-c", "libpopt", "libtss2", "systemd/*shared")),
)
# mcopy does not start without FAT's default code page.
_CODE_PAGE = ("gconv-modules", "gconv-modules.d/*", "IBM850.so")


def _output(*command: str | Path) -> list[str]:
    return subprocess.check_output(command, text=True).split()


def _copy(found: Iterable[Path], top: Path, tree: Path, *, links: bool = False) -> None:
    for file in found:
        (target := tree / file.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target, follow_symlinks=not links)


def _index(tree: Path, version: str) -> None:
    subprocess.run(["depmod", "--basedir", tree / "usr", version], check=True)


def _boot_modules(modules: Path) -> set[Path]:
    """Those of the list `drivers`, and all that they depend on."""
    needs = {}
    for line in (modules / "modules.dep").read_text().splitlines():
        name, *needed = (modules / word.rstrip(":") for word in line.split())
        needs[name] = needed
    listed = {path for pattern in (_HERE / "drivers").read_text().split() for path in modules.glob(f"kernel/{pattern}")}
    return {one for name in needs if listed & {name, *name.parents} for one in (name, *needs[name])}


def main(debian: Path, base: Path, parts: Path) -> None:
    (modules,) = debian.glob("usr/lib/modules/*")
    version, root = modules.name, parts / "kernel"
    _index(debian, version)
    # Later packages have these among the modules, where kubeadm also looks for the configuration.
    for name in ("vmlinuz", "config"):
        for file in debian.glob(f"boot/{name}-{version}"):
            file.replace(modules / name)
    shutil.copytree(modules, root / modules.relative_to(debian), ignore=shutil.ignore_patterns("vmlinuz", "dtb"))
    shutil.copyfile(modules / "vmlinuz", root / "Image")
    (parts / "pi").mkdir()
    for file in (file for pattern in _FOR_A_PI for file in debian.glob(pattern)):
        shutil.copy(file, parts / "pi")
    for source, directory in (("modules-load.conf", "modules-load.d"), ("modprobe.conf", "modprobe.d")):
        (root / "usr/lib" / directory).mkdir()
        shutil.copyfile(_HERE / source, root / "usr/lib" / directory / "monok8s.conf")
    (stub,) = debian.glob("usr/lib/systemd/boot/efi/linux*.efi.stub")
    shutil.copyfile(stub, parts / "stub.efi")

    chosen = _boot_modules(modules)
    named = _output("modinfo", "--field=firmware", *sorted(chosen))
    firmware = {file for name in named for file in (debian / _FIRMWARE).glob(name)}
    _copy(firmware, debian, root)
    encryption = [file for pattern in _ENCRYPTION for file in debian.glob(pattern)]
    _copy(encryption, debian, parts / "encryption", links=True)
    with tempfile.TemporaryDirectory() as drivers, tempfile.TemporaryDirectory() as flashing:
        tree = Path(drivers)
        _copy([*chosen, *firmware, *modules.glob("modules.builtin*"), modules / "modules.order"], debian, tree)
        _index(tree, version)
        (tree / "modular").touch()
        # The kernel runs it too, for what a driver needs.
        (tree / "usr/sbin").mkdir()
        (tree / "usr/sbin/modprobe").symlink_to("/bin/busybox")
        (parts / "drivers.img").write_bytes(cpio.pack(tree))

        _copy((debian / "usr/sbin/mkfs.fat", debian / "usr/bin/mcopy"), debian, Path(flashing))
        _copy((file for name in _CODE_PAGE for file in base.glob(f"usr/lib/*/gconv/{name}")), base, Path(flashing))
        _copy(encryption, debian, Path(flashing), links=True)
        (parts / "flashing.img").write_bytes(cpio.pack(Path(flashing)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
