"""The stages of kernel/Dockerfile: build.py gather-patches|patch|configure|compile"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

SOURCE, VENDOR, BOARD, BUILD, OUT = map(Path, ("/linux", "/vendor", "/board", "/build", "/out"))
# By Debian's name: the kernel's own, the compiler's, and the image that U-Boot starts.
_ARCHITECTURES = {"amd64": ("x86", "x86_64-linux-gnu-", "bzImage"), "arm64": ("arm64", "aarch64-linux-gnu-", "Image")}
ARCH, CROSS, IMAGE = _ARCHITECTURES[os.environ["ARCHITECTURE"]]
_BUILT_IN = """\
dir /bin 755 0 0
dir /dev 755 0 0
nod /dev/console 600 0 0 c 5 1
file /bin/busybox /rescue/usr/bin/busybox 755 0 0
slink /bin/sh busybox 777 0 0
file /init /rescue/init 755 0 0
"""


def run(*command: str | Path) -> None:
    if subprocess.call(command):
        sys.exit(f"error: {Path(command[0]).name} failed, as told above")


def make(*targets: str) -> None:
    # Or the build machine and the time would go into the image.
    fixed = ("KBUILD_BUILD_TIMESTAMP=@0", "KBUILD_BUILD_USER=monok8s", "KBUILD_BUILD_HOST=monok8s", "LOCALVERSION=")
    compiler = (f"ARCH={ARCH}", f"CROSS_COMPILE={CROSS}", f"CC=ccache {CROSS}gcc")
    run("make", "-s", f"-j{len(os.sched_getaffinity(0))}", "-C", SOURCE, f"O={BUILD}", *compiler, *fixed, *targets)


def listed(name: str) -> list[str]:
    return list(json.loads((BOARD / name).read_text()))


def input_file(name: str) -> Path:
    """`vendor:PATH` is in the vendor's repository, and any other in the board's folder."""
    file = VENDOR / name.removeprefix("vendor:") if name.startswith("vendor:") else BOARD / "files" / name
    return file if file.is_file() else sys.exit(f"error: there is no {name}; correct board.json")


def gather_patches() -> None:
    for number, name in enumerate(listed("patches.json"), 100):
        shutil.copyfile(input_file(name), OUT / f"{number}-{Path(name).name}")


def patch() -> None:
    for file in sorted(Path("/patches").iterdir()):
        print(f"applying {file.name}", flush=True)
        run("patch", "--batch", "--forward", "--strip=1", f"--directory={SOURCE}", f"--input={file}")


def configure() -> None:
    for target in listed("base.json"):
        make(target)
    fragments = sorted((BOARD / "fragments").iterdir())
    built_in = BUILD / "00-built-in.config"
    built_in.write_text('CONFIG_INITRAMFS_SOURCE="/rescue/list"\nCONFIG_INITRAMFS_COMPRESSION_NONE=y\n')
    merge = SOURCE / "scripts/kconfig/merge_config.sh"
    subprocess.run([merge, "-m", ".config", *fragments, built_in], cwd=BUILD, stdout=subprocess.DEVNULL, check=True)
    make("olddefconfig")
    if subprocess.call([sys.executable, Path(__file__).with_name("check.py"), BUILD / ".config", *fragments, built_in]):
        sys.exit(1)
    shutil.copy(BUILD / ".config", OUT / "config")


def compile_() -> None:
    # It takes every core for a long while.
    os.nice(19)
    Path("/rescue/list").write_text(_BUILT_IN)
    shutil.copy("/config", BUILD / ".config")
    make(IMAGE, "modules")
    make("modules_install", f"INSTALL_MOD_PATH={OUT}/usr", "INSTALL_MOD_STRIP=1", "DEPMOD=true")
    (modules,) = OUT.glob("usr/lib/modules/*")
    (modules / "build").unlink(missing_ok=True)
    run("depmod", "--basedir", OUT / "usr", modules.name)
    shutil.copy(BUILD / "arch" / ARCH / "boot" / IMAGE, OUT / "Image")
    shutil.copy(BUILD / ".config", OUT / "config")


def main(stages: Mapping[str, Callable[[], None]]) -> None:
    for folder in (BUILD, OUT):
        folder.mkdir(exist_ok=True)
    stages[sys.argv[1]]()
    shutil.rmtree(BUILD)


if __name__ == "__main__":
    main({"gather-patches": gather_patches, "patch": patch, "configure": configure, "compile": compile_})
