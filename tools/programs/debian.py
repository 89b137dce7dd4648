"""Debian's packages: unpacking them with no root, and installing Docker without starting an engine for the machine."""

import shutil
from pathlib import Path

from tools import files, process
from tools.console import SetupError, say

POLICY = Path("/usr/sbin/policy-rc.d")
START_NOTHING = "#!/bin/sh\n# Written by the monok8s set-up while it installs Docker.\nexit 101\n"
APT = ("apt-get", "--yes", "--option=DPkg::Lock::Timeout=300")
FIX = "Correct that (after an interruption: dpkg --configure -a), or install and start Docker yourself."


def is_host() -> bool:
    return Path("/etc/debian_version").exists() and shutil.which("apt-get") is not None


def _private_settings(scratch: Path) -> Path:
    """Writes an apt.conf with private lists and downloads, and without the hooks that change the machine."""
    for name in ("lists", "archives"):
        (scratch / name / "partial").mkdir(parents=True)
    hooks = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
    settings = {
        "Dir::State::Lists": scratch / "lists",
        "Dir::Cache": scratch,
        "Dir::Cache::archives": scratch / "archives",
        "Debug::NoLocking": "true",
        "Acquire::Languages": "none",
        "Acquire::Retries": "3",
    }
    lines = [*(f"#clear APT::Update::{hook};" for hook in hooks), *(f'{key} "{to}";' for key, to in settings.items())]
    files.write(scratch / "apt.conf", "\n".join(lines) + "\n")
    return scratch / "apt.conf"


def download(packages: list[str], scratch: Path) -> list[Path]:
    """Downloads the packages, and those that they need and the machine lacks. apt checks their signatures."""
    apt = [*APT, f"--config-file={_private_settings(scratch)}"]
    fix = f"Check apt's sources and run it again, or install these yourself: {' '.join(packages)}"
    try:
        process.run("Reading Debian's package lists", [*apt, "update"], "Continuing with the other sources.")
    except SetupError as error:
        # The broken source may be a third party's, which these packages do not come from.
        say(f"warning: {error}")
    fetch = [*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages]
    process.run(f"Fetching {', '.join(packages)}", fetch, fix)
    # The C library works only with its own loader, so the machine's must be used.
    return sorted(path for path in scratch.glob("archives/*.deb") if not path.name.startswith("libc6_"))


def unpack(archives: list[Path], root: Path) -> None:
    for archive in archives:
        if process.ask(["dpkg-deb", "--extract", archive, root], timeout=300) is None:
            raise SetupError(f"Could not unpack {archive.name} into {root}.", "Check the free space, and run it again.")


def _packages() -> list[str]:
    # From Debian 13 on, the client and buildx are packages of their own.
    split = [name for name in ("docker-cli", "docker-buildx") if process.ask(["apt-cache", "show", name])]
    apparmor = ["apparmor"] if Path("/sys/kernel/security/apparmor").exists() else []
    return ["docker.io", *split, *apparmor]


def install_docker() -> None:
    process.run("Updating Debian's package lists", [*APT, "update"], FIX)
    if not POLICY.exists():
        files.write(POLICY, START_NOTHING, 0o755)
    try:
        install = [*APT, "install", "--no-install-recommends", *_packages()]
        process.run("Installing Docker", install, FIX, env={"DEBIAN_FRONTEND": "noninteractive"})
    finally:
        if files.holds(POLICY, START_NOTHING):
            POLICY.unlink()
    # Docker must not start at the next boot either. A machine without systemd has nothing to disable.
    process.ask(["systemctl", "disable", "docker.service", "docker.socket"])
