"""An initramfs: a directory as a gzipped cpio archive. Run as cpio.py DIRECTORY FILE."""

import os
import subprocess
import sys
from pathlib import Path


def pack(tree: Path, last: tuple[str, ...] = ()) -> bytes:
    """Archives the directory. It first sets every file's time to zero, which cpio has no option for."""
    paths = sorted(tree.rglob("*"), key=lambda path: (str(path.relative_to(tree)) in last, path))
    for path in paths:
        os.utime(path, (0, 0), follow_symlinks=False)
    listing = b"".join(bytes(path.relative_to(tree)) + b"\0" for path in paths)
    cpio = ["cpio", "--quiet", "--reproducible", "--null", "-o", "-H", "newc"]
    archive = subprocess.run(cpio, input=listing, cwd=tree, stdout=subprocess.PIPE, check=True).stdout
    return subprocess.run(["gzip", "-3n"], input=archive, stdout=subprocess.PIPE, check=True).stdout


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(pack(Path(sys.argv[1])))
