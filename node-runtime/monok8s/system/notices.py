"""Warnings that last until the next boot. They go to the log and to `ctl status`."""

import logging
from collections.abc import Sequence

from monok8s.base import files, paths
from monok8s.system import sysfs

log = logging.getLogger(__name__)


def replace(subject: str, messages: Sequence[str]) -> None:
    for message in messages:
        log.warning("warning: %s", message)
    if messages:
        files.write(paths.NOTICES / subject, "\n".join(" ".join(message.split()) for message in messages))
    else:
        (paths.NOTICES / subject).unlink(missing_ok=True)


def current() -> list[str]:
    return [line for file in sorted(paths.NOTICES.glob("[!.]*")) for line in sysfs.read(file).splitlines()]
