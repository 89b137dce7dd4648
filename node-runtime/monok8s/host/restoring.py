"""Forms a cluster from a snapshot of etcd and the keys of its CAs."""

import hashlib
import logging
import os
import shutil
from typing import IO

from monok8s.host import checkpoint, files, kubeadm, paths, transfer
from monok8s.host.machine import Machine
from monok8s.host.process import CommandFailure, run
from monok8s.model.backups import PKI_FILES, Contents
from monok8s.model.errors import Failure

log = logging.getLogger(__name__)
# Past any revision that a client has seen since the snapshot, so that every watch lists again.
_BUMP = 1_000_000_000


def _restore_etcd(machine: Machine, size: int) -> None:
    name, peer = machine.config.name, f"https://{machine.config.address}:2380"
    # A database that was copied from etcd's folder is whole pages, with no checksum after them.
    unchecked = ["--skip-hash-check"] * (size % 4096 == 0)
    try:
        run(
            *("etcdutl", "snapshot", "restore", paths.RESTORE / "snapshot.db", f"--data-dir={paths.RESTORE / 'etcd'}"),
            *(f"--name={name}", f"--initial-cluster={name}={peer}", f"--initial-advertise-peer-urls={peer}"),
            *(f"--bump-revision={_BUMP}", "--mark-compacted", *unchecked),
            timeout=1800,
        )
    except CommandFailure as failure:
        errors = [line for line in failure.output.splitlines() if line.startswith(("Error: ", "panic: "))]
        cause = (errors or ["it is damaged"])[0].removeprefix("Error: ")[:200]
        raise Failure(f"etcd cannot read the snapshot ({cause}). Nothing was changed; use another") from None


def stage(machine: Machine, contents: Contents, stream: IO[bytes]) -> None:
    """Does all that can fail for the snapshot's sake, and leaves a running cluster alone."""
    shutil.rmtree(paths.RESTORE, ignore_errors=True)
    checkpoint.require_room(besides=3 * contents.size, purpose="the restore")
    paths.RESTORE.mkdir(mode=0o700, parents=True)
    try:
        files.write_chunks(paths.RESTORE / "snapshot.db", transfer.take(stream, contents.size))
        with (paths.RESTORE / "snapshot.db").open("rb") as stored:
            if hashlib.file_digest(stored, "sha256").hexdigest() != contents.sha256:
                raise Failure("the snapshot does not read back as it was sent; the disk may be failing")
        _restore_etcd(machine, contents.size)
    except BaseException:
        shutil.rmtree(paths.RESTORE)
        raise
    (paths.RESTORE / "snapshot.db").unlink()
    for name in PKI_FILES:
        files.write(paths.RESTORE / "pki" / name, contents.pki[name], 0o600 if name.endswith(".key") else 0o644)
    os.sync()


def _place() -> None:
    """Copies, so that an attempt which is cut short can begin again."""
    paths.ETCD.mkdir(mode=0o700, exist_ok=True)
    run("cp", "-a", paths.RESTORE / "etcd/member", paths.ETCD, timeout=1800)
    shutil.copytree(paths.RESTORE / "pki", paths.PKI, dirs_exist_ok=True)


def form(machine: Machine) -> None:
    if not all((paths.RESTORE / "pki" / name).exists() for name in PKI_FILES):
        raise Failure("this node has been given no backup; run `monok8s restore` again")
    kubeadm.init_on(machine, _place)
    shutil.rmtree(paths.RESTORE)
