"""Compiles selector.c against the gnu-efi that is unpacked in DEBIAN: selector.py ARCHITECTURE DEBIAN OUT"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from monok8s.boot.rules import bootstate, layout
from monok8s.boot.uefi import rules
from monok8s.model.slot import Slot

_PROCESSORS = {"amd64": "x86_64", "arm64": "aarch64"}
_OWN_FLAGS = {"amd64": ("-mno-red-zone", "-maccumulate-outgoing-args", "-DGNU_EFI_USE_MS_ABI"), "arm64": ()}
_FLAGS = ("-std=c11", "-O2", "-Wall", "-Wextra", "-Werror", "-fpic", "-ffreestanding", "-fshort-wchar")
_UNSUPPORTED = ("-fno-stack-protector", "-fno-strict-aliasing", "-mgeneral-regs-only")
_SECTIONS = (".text", ".sdata", ".data", ".dynamic", ".rodata", ".rel*")


def _wide(path: str) -> str:
    return "L" + json.dumps(path.replace("/", "\\"))


def _formats(architecture: str) -> str:
    records, vendor = layout.fixed("bootstate").start, rules.VENDOR
    values = {
        "FORMAT": json.dumps(bootstate.FORMAT),
        "SECTOR": layout.SECTOR,
        "COPIES": "{" + ", ".join(str(records + copy) for copy in bootstate.COPIES) + "}",
        "TRIAL": records + bootstate.TRIAL,
        **{f"BAD_{slot}": records + bootstate.BAD[slot] for slot in Slot},
        **{f"KERNEL_{slot}": layout.fixed(f"kernel{slot}").start for slot in Slot},
        "KERNEL_ROOM": layout.fixed("kernelA").size,
        "HEADER_SIZE": rules.HEADER_SIZE,
        "SIGNATURE_AT": rules.SIGNATURE_AT,
        "SELECTOR": _wide(f"/{rules.SELECTOR[architecture]}"),
        "RESCUE": _wide(f"/{rules.RESCUE}"),
        "INSTALLER": _wide(f"/{rules.INSTALLER}"),
        "VARIABLE": _wide(rules.VARIABLE),
        "VENDOR": "{{{}, {}, {}, {{{}}}}}".format(*vendor.fields[:3], ", ".join(map(str, vendor.bytes[8:]))),
    }
    return "".join(f"#define {name} {value}\n" for name, value in values.items())


def main(architecture: str, debian: Path, out: Path) -> None:
    processor, include, libraries = _PROCESSORS[architecture], debian / "usr/include/efi", debian / "usr/lib"
    with tempfile.TemporaryDirectory() as scratch:

        def run(tool: str, *arguments: str | Path) -> None:
            subprocess.run([f"{processor}-linux-gnu-{tool}", *arguments], cwd=scratch, check=True)

        Path(scratch, "formats.h").write_text(_formats(architecture))
        headers = ("-I.", "-isystem", include, "-isystem", include / processor)
        source = Path(__file__).with_suffix(".c")
        run("gcc", *_FLAGS, *_UNSUPPORTED, *_OWN_FLAGS[architecture], *headers, "-c", source)
        linking = ("-nostdlib", "-shared", "-Bsymbolic", "--no-undefined", "-znocombreloc", "-znorelro", "-o", "linked")
        start = ("-T", libraries / f"elf_{processor}_efi.lds", libraries / f"crt0-efi-{processor}.o")
        run("ld", *linking, *start, "selector.o", f"-L{libraries}", "-lefi", "-lgnuefi")
        sections = (f"--only-section={name}" for name in _SECTIONS)
        run("objcopy", "--strip-all", *sections, f"--output-target=efi-app-{processor}", "linked", out)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
