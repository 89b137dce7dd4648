"""Forms a cluster from a snapshot of etcd, the keys of its CAs and the other files of its control plane."""

import hashlib
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from monok8s.base import files, paths, streams
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run
from monok8s.cluster import kubeadm
from monok8s.cluster.rules import restore as restoreconfig
from monok8s.cluster.rules.kubeadm import init_documents
from monok8s.etcd import backups, controlplane_files
from monok8s.etcd import client as etcd
from monok8s.etcd.rules.backups import PKI_FILES, Contents, next_revision, restore_command
from monok8s.etcd.rules.controlplane_files import Extras
from monok8s.model.workloads import Object
from monok8s.system import space
from monok8s.system.machine import Machine


def _staged() -> Path:
    """The file that is written last, and so marks a complete staged backup."""
    return paths.RESTORE / "contents.json"


def _lock() -> Path:
    """The lock against a boot that is still forming the cluster of an interrupted restore."""
    return paths.RUN / "restore.lock"


def _documents(machine: Machine, contents: Contents) -> list[Object]:
    return restoreconfig.merged(init_documents(machine.config, machine.release), contents.configuration)


def _with_needed_files(machine: Machine, contents: Contents) -> Contents:
    """Adds this node's copies of the files that the configuration names and an older backup lacks."""
    extras = contents.extras or Extras()
    found = {}
    for path in (path for each in contents.configuration for path in restoreconfig.needed_files(each)):
        if not (file := extras.files.get(path) or controlplane_files.read(path)):
            raise Failure(
                f"the snapshot's kubeadm-config names {path}, which the backup lacks. Nothing was changed; put the "
                f"file there on {machine.config.name}, and run this again"
            )
        found[path] = file
    return replace(contents, extras=replace(extras, files=extras.files | found))


def _require_startable(machine: Machine, contents: Contents) -> None:
    try:
        controlplane_files.require_placeable(contents.extras or Extras())
        kubeadm.validate(_documents(machine, contents))
    except CommandFailure as failure:
        raise Failure(f"kubeadm refuses the snapshot's configuration: {failure.output}. Nothing was changed") from None


def _restore_etcd(machine: Machine, contents: Contents) -> None:
    snapshot, config = paths.RESTORE / "snapshot.db", machine.config
    try:
        own = backups.summary(snapshot).revision
        # A workstation of 3631a2f names none.
        ahead = (contents.revision or next_revision([own], datetime.now(UTC))) - own
        member = (config.name, etcd.peer_url(config.address))
        run(*restore_command(str(snapshot), contents.size, str(paths.RESTORE / "etcd"), member, ahead), timeout=1800)
    except Failure as failure:
        lines = failure.output.splitlines() if isinstance(failure, CommandFailure) else [f"Error: {failure}"]
        errors = [line for line in lines if line.startswith(("Error: ", "panic: "))]
        cause = (errors or ["it is damaged"])[0].removeprefix("Error: ")[:200]
        raise Failure(f"etcd cannot read the snapshot ({cause}). Nothing was changed; use another") from None


def _unpack(machine: Machine, contents: Contents, stream: IO[bytes]) -> None:
    files.write_chunks(paths.RESTORE / "snapshot.db", streams.take(stream, contents.size))
    with (paths.RESTORE / "snapshot.db").open("rb") as stored:
        if hashlib.file_digest(stored, "sha256").hexdigest() != contents.sha256:
            raise Failure("the snapshot does not read back as it was sent; the disk may be failing")
    _restore_etcd(machine, contents)
    (paths.RESTORE / "snapshot.db").unlink()
    os.sync()
    files.save(_staged(), contents, 0o600)


def stage(machine: Machine, contents: Contents, stream: IO[bytes]) -> None:
    """Checks and unpacks a backup. All that a bad backup can fail happens here, with the cluster untouched."""
    with files.locked(_lock()):
        # Or the boot would form this one before the workstation has said so.
        paths.ENROLMENT.unlink(missing_ok=True)
        shutil.rmtree(paths.RESTORE, ignore_errors=True)
        space.require_free(3 * contents.size + etcd.database_size(), "the restore")
        contents = _with_needed_files(machine, contents)
        _require_startable(machine, contents)
        paths.RESTORE.mkdir(mode=0o700, parents=True)
        try:
            _unpack(machine, contents, stream)
        except BaseException:
            shutil.rmtree(paths.RESTORE)
            raise


def _place(contents: Contents) -> None:
    """Puts the staged data and keys in place. It copies, so that an interrupted attempt can start again."""
    paths.ETCD.mkdir(mode=0o700, exist_ok=True)
    run("cp", "-a", paths.RESTORE / "etcd/member", paths.ETCD, timeout=1800)
    for name in PKI_FILES:
        files.write(paths.PKI / name, contents.pki[name], 0o600 if name.endswith(".key") else 0o644)
    controlplane_files.place(contents.extras or Extras())


def form(machine: Machine) -> None:
    """Forms the cluster from the staged backup."""
    with files.locked(_lock()):
        if not paths.ENROLMENT.exists() or not (contents := files.load(_staged(), Contents)):
            raise Failure("this node has been given no backup; run `monok8s restore` again")
        documents = _documents(machine, contents)
        kubeadm.init_from_data(machine, documents, lambda: _place(contents), kube_proxy=contents.kube_proxy)
        shutil.rmtree(paths.RESTORE)
