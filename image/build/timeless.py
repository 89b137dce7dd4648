"""Takes out of a system what tells when it was built: timeless.py ROOT"""

import re
import shutil
import sys
from pathlib import Path

BUILT = "usr/lib/monok8s/built"
_DAY = 86400
_LAST_CHANGE = re.compile(r"^([^:\n]*:[^:\n]*:)[1-9]\d*(?=:)", re.MULTILINE)


def newest_package(root: Path) -> int:
    """No build is earlier than a package that it holds, so this serves as the floor of a board's clock."""
    # A Debian package's own checksums keep its date. Those that dpkg had to make are younger than its list of files.
    sums = (root / "var/lib/dpkg/info").glob("*.md5sums")
    pairs = ((file.stat().st_mtime, file.with_suffix(".list").stat().st_mtime) for file in sums)
    dates = [int(made) for made, installed in pairs if made < installed]
    if (apk := root / "usr/lib/apk/db/installed").exists():
        dates += map(int, re.findall(r"^t:(\d+)$", apk.read_text(), re.MULTILINE))
    return max(dates, default=0) or sys.exit("error: no package of the system has a date; check the build's clock")


def settle(root: Path) -> None:
    built = newest_package(root)
    (root / BUILT).parent.mkdir(parents=True, exist_ok=True)
    (root / BUILT).write_text(f"{built}\n")
    for shadow in root.glob("etc/shadow*"):
        shadow.write_text(_LAST_CHANGE.sub(rf"\g<1>{built // _DAY}", shadow.read_text()))
    # A boot mounts over /run, where OpenRC has left a cache in no fixed order.
    for left in root.glob("run/*"):
        shutil.rmtree(left) if left.is_dir() and not left.is_symlink() else left.unlink()


if __name__ == "__main__":
    settle(Path(sys.argv[1]))
