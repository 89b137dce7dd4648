"""Saves and loads the lab's Docker images as files in the cache, for a workstation that cannot build them."""

import gzip
import logging
import shutil
import subprocess
from pathlib import Path

from monok8s.base import streams
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run
from monok8s_pulumi.build import docker
from monok8s_pulumi.workstation import boards, cache

log = logging.getLogger(__name__)
FILE = "image.tar.gz"
_LOAD_TIME = 3600


def save(tag: str, out: Path) -> None:
    out.mkdir()
    command = ("docker", "save", tag)
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as saving:
        assert saving.stdout and saving.stderr
        with gzip.GzipFile(out / FILE, "wb", compresslevel=1, mtime=0) as packing:
            shutil.copyfileobj(saving.stdout, packing, streams.CHUNK)
        errors = saving.stderr.read().decode(errors="replace")
    if saving.returncode:
        raise CommandFailure(command, saving.returncode, errors)
    run("sync", out / FILE)


def load(tag: str) -> bool:
    """Loads the image from the cache, and returns whether the cache has it."""
    if not (directory := cache.of_build(tag, boards.workstation_architecture())).exists():
        return False
    log.info("loading %s", tag)
    try:
        docker.call("load", "--quiet", f"--input={directory / FILE}", timeout=_LOAD_TIME)
    except CommandFailure as failure:
        raise Failure(f"{tag} cannot be loaded ({failure.output}); free some space, or delete {directory}") from None
    return True
