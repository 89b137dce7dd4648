"""Fetches a source tree: fetch.py SOURCE.json FOLDER. The file holds "debian", or a git URL and a commit."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path


def from_debian(folder: Path) -> None:
    """From the package that is mounted on /mnt."""
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["dpkg-deb", "-x", *Path("/mnt").glob("*.deb"), scratch], check=True)
        (archive,) = Path(scratch).glob("usr/src/linux-source-*.tar.xz")
        subprocess.run(["tar", "-xf", archive, "--strip-components=1", "-C", folder], check=True)


def from_git(url: str, commit: str, folder: Path) -> None:
    """git checks that what it receives hashes to the commit."""
    with tempfile.TemporaryDirectory() as history:
        git = ["git", f"--git-dir={history}", f"--work-tree={folder}"]
        subprocess.run([*git, "init", "--quiet"], check=True)
        if subprocess.call([*git, "fetch", "--quiet", "--depth=1", "--", url, commit]):
            sys.exit(f"error: cannot fetch {commit} from {url}; check the network, or name a mirror in board.json")
        subprocess.run([*git, "checkout", "--quiet", commit], check=True)


if __name__ == "__main__":
    source, folder = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
    folder.mkdir(parents=True)
    if source == "debian":
        from_debian(folder)
    elif source:
        from_git(source["git"], source["commit"], folder)
