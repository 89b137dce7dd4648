"""Adds CRI-O and glibc's loader to an Alpine system, and gives it Debian's paths: alpine.py PARTS OUT"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path, PurePosixPath

# The programs to take from CRI-O's static bundle, and where each goes.
PROGRAMS = dict.fromkeys(("crio", "pinns", "crictl"), "usr/bin")
PROGRAMS |= dict.fromkeys(("conmon", "crun", "runc"), "usr/libexec/crio")
PLUGINS = "usr/lib/cni"
_UNWANTED = (
    # Alpine's own services, and its login message, which does not apply here.
    *("etc/init.d/*", "etc/conf.d/*", "etc/runlevels/*/*", "etc/motd"),
    # It lists only the consoles that Alpine knows.
    "etc/securetty",
    # Its aliases would send some short names to other registries than containerd does.
    "etc/containers/registries.conf.d/*shortnames.conf",
    # A release holds no secret and nothing about one device.
    *("etc/ssh/ssh_host_*", "etc/dropbear/*_host_key*", "etc/ssl/private/*", "etc/machine-id", "etc/hostname"),
)
MERGED = ("bin", "sbin", "lib", "lib64")


def _merged(path: PurePosixPath) -> PurePosixPath:
    return PurePosixPath("/usr", *path.parts[1:]) if path.parts[1:2] and path.parts[1] in MERGED else path


def _target(link: Path, root: Path) -> PurePosixPath:
    return _merged(PurePosixPath(os.path.normpath(Path("/", link.parent.relative_to(root), link.readlink()))))


def _priority(file: Path, root: Path) -> int:
    """Ranks files that get the same path: a regular file wins over a link, and other links over busybox's."""
    if not file.is_symlink():
        return 3
    target = _target(file, root)
    if target == _merged(PurePosixPath("/", file.relative_to(root))):
        return 0
    return 1 if target.name.startswith(("busybox", "bbsuid")) else 2


def _is_directory(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _move(source: Path, root: Path) -> None:
    target = root / "usr" / source.relative_to(root)
    if _is_directory(source):
        if target.is_symlink():
            target.unlink()
        target.mkdir(source.stat().st_mode, exist_ok=True)
        for child in list(source.iterdir()):
            _move(child, root)
        source.rmdir()
    elif _priority(source, root) <= (_priority(target, root) if os.path.lexists(target) else 0):
        source.unlink()
    elif source.is_symlink():
        # A relative link moves one directory down, so its target must be recomputed.
        target.unlink(missing_ok=True)
        target.symlink_to(os.path.relpath(_target(source, root), Path("/", target.parent.relative_to(root))))
        source.unlink()
    else:
        source.replace(target)


def merge_usr(root: Path) -> None:
    """Moves /bin, /sbin and /lib into /usr and links them there, as on Debian."""
    for name in MERGED:
        (root / "usr" / name).mkdir(parents=True, exist_ok=True)
        if _is_directory(root / name):
            _move(root / name, root)
        (root / name).unlink(missing_ok=True)
        (root / name).symlink_to(f"usr/{name}")


def _directory_for(member: PurePosixPath) -> str | None:
    if str(member.parent) == "cri-o/bin":
        return PROGRAMS.get(member.name)
    return PLUGINS if str(member.parent) == "cri-o/cni-plugins" and member.name.islower() else None


def add_crio(archive: Path, root: Path) -> None:
    missing = {*PROGRAMS, "bridge", "host-local", "loopback", "portmap"}
    with tarfile.open(archive) as tar:
        for member in tar:
            path = PurePosixPath(member.name)
            if member.isfile() and (directory := _directory_for(path)) and (content := tar.extractfile(member)):
                target = root / directory / path.name
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
                target.chmod(0o755)
                missing.discard(path.name)
    if missing:
        sys.exit(f"error: CRI-O's archive has no {', '.join(sorted(missing))}; check image.mirror")


def main(parts: Path, root: Path) -> None:
    subprocess.run(["cp", "-a", f"{parts}/system/.", root], check=True)
    merge_usr(root)
    subprocess.run(["cp", "-a", "--remove-destination", parts / "glibc/usr", root], check=True)
    add_crio(parts / "crio/archive.tar.gz", root)
    subprocess.run(["rm", "-rf", *(path for pattern in _UNWANTED for path in root.glob(pattern))], check=True)
    # Neither `*` nor `!` matches a password, but with `!` sshd refuses keys too.
    shadow = root / "etc/shadow"
    shadow.write_text(re.sub(r"(?m)^root:[^:]*", "root:*", shadow.read_text()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
