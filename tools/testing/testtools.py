"""The programs that tests run, for a machine that lacks them. They are unpacked into the cache, and not installed."""

import os
import platform
import shlex
import shutil
import tempfile
from pathlib import Path

from tools import files, places, process
from tools.console import say
from tools.programs import debian, vendors

# Each program's package in Debian and Ubuntu.
PACKAGES = {
    "age": "age",
    "busybox": "busybox",
    "containerd": "containerd",
    "cpio": "cpio",
    "ctr": "containerd",
    "debugfs": "e2fsprogs",
    "docker-registry": "docker-registry",
    "dtc": "device-tree-compiler",
    "dumpe2fs": "e2fsprogs",
    "dumpimage": "u-boot-tools",
    "e2fsck": "e2fsprogs",
    "fdtget": "device-tree-compiler",
    "fdtoverlay": "device-tree-compiler",
    "fdtput": "device-tree-compiler",
    "fw_printenv": "libubootenv-tool",
    "fw_setenv": "libubootenv-tool",
    "ip": "iproute2",
    "mcopy": "mtools",
    "mkenvimage": "u-boot-tools",
    "mkfs.ext4": "e2fsprogs",
    "mkfs.fat": "dosfstools",
    "mkimage": "u-boot-tools",
    "nft": "nftables",
    "sbverify": "sbsigntool",
    "sfdisk": "fdisk",
    "skopeo": "skopeo",
    "sshd": "openssh-server",
    "veritysetup": "cryptsetup-bin",
    "zsh": "zsh",
    "zstd": "zstd",
}
# An ordinary user's PATH lacks these.
_SYSTEM_DIRECTORIES = ("/usr/sbin", "/sbin")
# Installing sshd would add its account, without which it does not start. nss_wrapper shows it these instead.
_ACCOUNTS = {
    "passwd": "root:x:0:0::/root:/bin/sh\nsshd:x:65534:65534::/run/sshd:/usr/sbin/nologin\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
}
_SSHD_HELPERS = {"sshd-session": "SshdSessionPath", "sshd-auth": "SshdAuthPath"}


def directory() -> Path:
    return places.cache() / "tools/testing"


def search_path() -> str:
    """The PATH of the tests. The machine's own programs come first."""
    return os.pathsep.join(dict.fromkeys([*os.get_exec_path(), *_SYSTEM_DIRECTORIES, str(directory())]))


def _is_installed(program: str) -> bool:
    return bool(process.users_programs(program) or shutil.which(program, path=os.pathsep.join(_SYSTEM_DIRECTORIES)))


def _find(root: Path, program: str) -> Path | None:
    candidates = (root / name / program for name in ("usr/bin", "usr/sbin", "bin", "sbin"))
    return next((path for path in candidates if path.exists()), None)


def _sshd_settings(root: Path) -> tuple[dict[str, str], list[str]]:
    env = {"LD_PRELOAD": "libnss_wrapper.so"}
    for name, text in _ACCOUNTS.items():
        files.write(root / name, text)
        env[f"NSS_WRAPPER_{name.upper()}"] = str(root / name)
    # From OpenSSH 9.8 on, sshd starts these by their installed paths.
    helpers = {option: root / "usr/lib/openssh" / name for name, option in _SSHD_HELPERS.items()}
    return env, [f"-o{option}={path}" for option, path in helpers.items() if path.exists()]


def _write_launcher(root: Path, program: Path) -> None:
    libraries = sorted(path for pattern in ("lib/*-linux-*", "usr/lib/*-linux-*") for path in root.glob(pattern))
    search = {"LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries))}
    env, options = _sshd_settings(root) if program.name == "sshd" else ({}, [])
    launcher = root / "launchers" / program.name
    if not env and str(root) not in (process.ask(["ldd", program], env=search) or ""):
        # A link keeps the name that it is called by, which busybox needs.
        files.link(launcher, program)
        return
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in (search | env).items())
    files.write(launcher, f'#!/bin/sh\n{exports}exec {shlex.join([str(program), *options])} "$@"\n', 0o755)


def _unpack(programs: list[str]) -> Path:
    """Returns a directory with a launcher for each program."""
    packages = sorted({PACKAGES[name] for name in programs} | ({"libnss-wrapper"} if "sshd" in programs else set()))
    system = platform.freedesktop_os_release()
    key = places.fingerprint(system["ID"], system.get("VERSION_ID", ""), platform.machine(), *packages)
    root = places.cache() / "tools" / f"debian-{key}"
    # Launchers contain the root's path, so the directory cannot be renamed into place. A file marks it complete.
    complete = root / ".complete"
    if not complete.exists():
        shutil.rmtree(root, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            debian.unpack(debian.download(packages, Path(scratch)), root)
        complete.touch()
    for name in programs:
        if not os.path.lexists(root / "launchers" / name) and (program := _find(root, name)):
            _write_launcher(root, program)
    return root / "launchers"


def ensure() -> None:
    with files.locked(directory().parent, "testing"):
        if not _is_installed("go"):
            files.link(directory() / "go", vendors.install("go") / "go")
        if not (missing := [name for name in PACKAGES if not _is_installed(name)]):
            return
        if not debian.is_host():
            say(f"These are fetched only on Debian and Ubuntu. Install them, or their tests skip: {', '.join(missing)}")
            return
        for launcher in _unpack(missing).glob("*"):
            files.link(directory() / launcher.name, launcher)
