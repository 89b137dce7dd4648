"""Removes the traces of the build's time from a system, so that builds are reproducible: timestamps.py ROOT"""

import re
import shutil
import sys
from pathlib import Path

BUILT = "usr/lib/monok8s/built"
_DAY = 86400
_LAST_CHANGE = re.compile(r"^([^:\n]*:[^:\n]*:)[1-9]\d*(?=:)", re.MULTILINE)


def newest_package(root: Path) -> int:
    """The date of the newest package. The build cannot be earlier, so it is a lower bound for a board's clock."""
    # A package's own md5sums file has the package's date. One that dpkg generated is newer than the .list file.
    sums = (root / "var/lib/dpkg/info").glob("*.md5sums")
    pairs = ((file.stat().st_mtime, file.with_suffix(".list").stat().st_mtime) for file in sums)
    dates = [int(made) for made, installed in pairs if made < installed]
    if (apk := root / "usr/lib/apk/db/installed").exists():
        dates += map(int, re.findall(r"^t:(\d+)$", apk.read_text(), re.MULTILINE))
    return max(dates, default=0) or sys.exit("error: no package of the system has a date; check the build's clock")


def normalize(root: Path) -> None:
    built = newest_package(root)
    (root / BUILT).parent.mkdir(parents=True, exist_ok=True)
    (root / BUILT).write_text(f"{built}\n")
    for shadow in root.glob("etc/shadow*"):
        shadow.write_text(_LAST_CHANGE.sub(rf"\g<1>{built // _DAY}", shadow.read_text()))
    # A boot mounts over /run, where OpenRC has left a cache in no fixed order.
    for left in root.glob("run/*"):
        shutil.rmtree(left) if left.is_dir() and not left.is_symlink() else left.unlink()


if __name__ == "__main__":
    normalize(Path(sys.argv[1]))
