"""The address and SSH keys that the bootloader keeps, for the rescue system and for when `data` has lost its own."""

import logging
from pathlib import Path

from msgspec.structs import replace

from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure
from monok8s.boot import loaders
from monok8s.install.rules.install import Seed
from monok8s.system.children import Children
from monok8s.system.machine import own_release

log = logging.getLogger(__name__)


def read() -> Seed | None:
    try:
        stored = loaders.of(own_release().board).seed()
        return documents.decode(stored, Seed, "it") if stored else None
    except (Failure, OSError) as failure:
        log.warning("warning: cannot read the rescue system's seed: %s", failure)
        return None


def change(**values: str) -> None:
    if (board := own_release().board).has_bootloader and (old := read()) and (new := replace(old, **values)) != old:
        loaders.of(board).replace_seed(documents.encode(new))


def serve_ssh(seed: Seed, children: Children, *options: str) -> None:
    """Where /data is in memory."""
    files.write(paths.HOST_KEY, seed.host_key, 0o600)
    files.write(paths.AUTHORIZED_KEYS, seed.authorized_key + "\n", 0o600)
    Path("/run/sshd").mkdir(exist_ok=True)
    children.keep_running("/usr/sbin/sshd", "-D", "-e", *options)
