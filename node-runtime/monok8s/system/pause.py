"""Pauses a node upgrade or a boot before a named step, once: for debugging, or to test a fault at that point."""

import logging
import time

from monok8s.base import documents, files, paths

log = logging.getLogger(__name__)


def before(step: str) -> None:
    if not paths.PAUSE_AT.is_file() or documents.as_text(paths.PAUSE_AT.read_bytes()).strip().lower() != step:
        return
    paths.PAUSE_AT.unlink()
    files.sync_directory(paths.PAUSE_AT.parent)
    files.write(paths.PAUSED, step)
    log.info("paused before %s; remove %s to continue", step, paths.PAUSED)
    while paths.PAUSED.exists():
        time.sleep(0.1)
