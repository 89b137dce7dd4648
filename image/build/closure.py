"""Copies files into a new tree with the shared libraries that they load: closure.py TREE PATH..."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path


def libraries(file: Path) -> list[Path]:
    with file.open("rb") as stream:
        if stream.read(4) != b"\x7fELF":
            return []
    # ldd fails on a static binary, which needs nothing.
    listing = subprocess.run(["ldd", file], capture_output=True, text=True, check=False).stdout
    if "not found" in listing:
        sys.exit(f"{file} needs a library that the system lacks:\n{listing}")
    if "statically linked" in listing:
        # A position-independent program with no library still starts through the loader, which ldd leaves out.
        return [library for library in libraries(Path("/usr/bin/true")) if library.name.startswith("ld-")]
    return [Path(path) for path in re.findall(r"(/\S+) \(0x", listing)]


def copy(paths: Iterable[Path], tree: Path) -> None:
    for name in ("bin", "sbin", "lib", "lib64"):
        (tree / "usr" / name).mkdir(parents=True, exist_ok=True)
        if not (tree / name).is_symlink():
            (tree / name).symlink_to(f"usr/{name}")
    pending = list(paths)
    while pending:
        path = pending.pop()
        path = path.parent.resolve() / path.name
        target = tree / path.relative_to("/")
        if target.is_symlink() or target.is_file():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            target.symlink_to(path.readlink())
            pending.append(path.parent / path.readlink())
        elif path.is_dir():
            pending += path.iterdir()
        else:
            shutil.copy(path, target)
            pending += libraries(path)


if __name__ == "__main__":
    copy(map(Path, sys.argv[2:]), Path(sys.argv[1]))
