"""The device tree's stages of kernel/Dockerfile: devicetree.py compile|schemas|check

They are apart from build.py, so that a change here compiles no kernel again.
"""

import subprocess
import sys
from pathlib import Path

import build
from build import BOARD, BUILD, OUT, SOURCE

TREES = SOURCE / "arch" / build.ARCH / "boot/dts"
OWNERS = BOARD / "compiled.dtb"


def run(*command: str | Path) -> str:
    """Returns all that it says, and on a failure puts that into the error, which is the part that a person sees."""
    done = subprocess.run(command, check=False, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"error: {command[0]} failed on the board's device tree:\n{done.stdout}")
    return done.stdout


def _sources() -> list[Path]:
    files = [build.input_file(name) for name in build.listed("device-tree.json")]
    if not OWNERS.exists():
        return files
    run("dtc", "--quiet", "-Idtb", "-Odts", "-o", BUILD / "compiled.dts", OWNERS)
    return [BUILD / "compiled.dts", *files]


def compile_() -> None:
    """The files are joined, so that a later one can change the nodes of an earlier one."""
    if not (files := _sources()):
        return
    (BUILD / "board.dts").write_text("".join(f'#include "{file}"\n' for file in files))
    named = (TREES / name for name in build.listed("device-tree-folders.json"))
    folders = [SOURCE / "scripts/dtc/include-prefixes", *named]
    defines = ("-nostdinc", "-undef", "-D__DTS__", "-xassembler-with-cpp")
    run("cpp", *defines, *(f"-I{folder}" for folder in folders), BUILD / "board.dts", BUILD / "flat.dts")
    run("dtc", "--quiet", *(f"-i{folder}" for folder in folders), "-Odtb", "-o", OUT / "board.dtb", BUILD / "flat.dts")


def _make_for_check(target: str) -> str:
    return run("make", "-s", "-C", SOURCE, "O=/check", f"ARCH={build.ARCH}", f"CROSS_COMPILE={build.CROSS}", target)


def schemas() -> None:
    """Reading the kernel's bindings takes most of a check's time, and is the same for every tree."""
    _make_for_check("alldefconfig")
    _make_for_check("dt_binding_schemas")


def check() -> None:
    """Runs the kernel's dtbs_check on the tree alone, and keeps what it says. It fails on no finding."""
    (folder := TREES / "monok8s").mkdir()
    (folder / "Makefile").write_text("dtb-y += board.dtb\n")
    (TREES / "Makefile").write_text("subdir-y += monok8s\n")
    # Labels and macros are gone from the compiled tree, which is the one that Linux gets.
    run("dtc", "--quiet", "-Idtb", "-Odts", "-o", folder / "board.dts", "/tree/board.dtb")
    said = _make_for_check("dtbs_check").splitlines(keepends=True)
    # dtc says that of every reference in a tree that has lost its labels.
    (OUT / "dtbs_check.txt").write_text("".join(line for line in said if "is not a phandle reference" not in line))


if __name__ == "__main__":
    build.main({"compile": compile_, "schemas": schemas, "check": check})
