"""Replaces the stack's SSH key and this device's host key, in the running system and in the rescue system."""

from monok8s.base import files, paths
from monok8s.base.process import run
from monok8s.boot import luks
from monok8s.install import seed
from monok8s.install.rules.install import NewKeys


def _without(dropped: tuple[str, ...]) -> list[str]:
    blobs = {key.split()[1] for key in dropped}
    lines = paths.AUTHORIZED_KEYS.read_text(errors="replace").splitlines()
    return [line for line in lines if line.strip() and not blobs.intersection(line.split())]


def _write(lines: list[str]) -> None:
    files.write(paths.AUTHORIZED_KEYS, "".join(f"{line}\n" for line in lines), 0o600)


def allow(public: str) -> None:
    if public not in (lines := _without(())):
        _write([*lines, public])


def switch(new: NewKeys) -> None:
    """The caller has logged in with the new key. The host key comes last, so that a login with both proves all."""
    lines = [new.authorized_key, *_without((new.authorized_key, *new.dropped))]
    if encryption := new.encryption if luks.OPENED.exists() else None:
        luks.replace_keys(encryption.recovery_key, encryption.earlier_keys)
    seed.change(authorized_key="\n".join(lines), host_key=encryption.rescue_key if encryption else new.host_key)
    _write(lines)
    files.write(paths.HOST_KEY, new.host_key, 0o600)
    # The listener reads its key as it starts. Sessions outlive it.
    run("pkill", "-HUP", "--oldest", "--exact", "sshd")
