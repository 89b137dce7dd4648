"""A backup before its encryption, format 1: a tar archive of a snapshot of etcd and the control plane's files."""

import io
import tarfile
from typing import IO

from msgspec.structs import replace

from monok8s.base import documents
from monok8s.base.documents import Document
from monok8s.etcd.rules.controlplane_files import Extras, File

MARK, SNAPSHOT = "monok8s-backup.json", "snapshot.db"


class Mark(Document, frozen=True, kw_only=True):
    # Without its files, which are members of the archive. None from 3631a2f.
    extras: Extras | None = None


def write(out: IO[bytes], snapshot: IO[bytes], size: int, pki: dict[str, bytes], extras: Extras | None) -> None:
    small = {MARK: File(content=documents.encode(Mark(extras=extras and replace(extras, files={}))))}
    small |= {f"pki/{name}": File(content=pem) for name, pem in pki.items()}
    small |= {f"files{path}": file for path, file in (extras or Extras()).files.items()}
    members = [(name, io.BytesIO(file.content), len(file.content), file.mode) for name, file in small.items()]
    with tarfile.open(fileobj=out, mode="w|") as tar:
        for name, stream, length, mode in (*members, (SNAPSHOT, snapshot, size, 0o600)):
            member = tarfile.TarInfo(name)
            member.size, member.mode = length, mode
            tar.addfile(member, stream)
