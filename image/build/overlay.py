"""Unpacks the archive of `image.overlay` into a root. Links are resolved inside the root, as on a node."""

import re
import shutil
import sys
import tarfile
from pathlib import Path, PurePosixPath

_MAX_LINKS = 40
_LOCAL_CERTIFICATES = "usr/local/share/ca-certificates"
_BUNDLE = "etc/ssl/certs/ca-certificates.crt"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def _resolve(root: Path, path: PurePosixPath) -> Path | None:
    """Resolves links without leaving the root. Returns None for a loop."""
    here, waiting, links = root, list(path.parts), 0
    while waiting:
        part = waiting.pop(0)
        if part.startswith("/"):
            here = root
        elif part == "..":
            here = here if here == root else here.parent
        elif (here / part).is_symlink():
            if (links := links + 1) > _MAX_LINKS:
                return None
            waiting[:0] = (here / part).readlink().parts
        else:
            here /= part
    return here


def lay_over(archive: Path, root: Path) -> None:
    """Unpacks the archive, which must list every directory before its contents."""
    with tarfile.open(archive) as tar:
        for member in tar:
            path = PurePosixPath(member.name)
            parent, reached = _resolve(root, path.parent), _resolve(root, path)
            assert parent
            target = parent / path.name
            if member.isdir() and reached and reached.is_dir():
                continue
            if not target.is_symlink() and target.is_dir():
                sys.exit(f"error: image.overlay: /{path} is a directory in the root; make it a directory, or remove it")
            # Writing in place would also change a link's target, or a file's other names.
            target.unlink(missing_ok=True)
            if member.issym():
                target.symlink_to(member.linkname)
                continue
            if content := tar.extractfile(member):
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
            else:
                target.mkdir()
            target.chmod(member.mode)


def trust_certificates(root: Path) -> None:
    """Adds the local CAs to the bundle that Go, OpenSSL and Python read, without running the root's programs."""
    directory, bundle = (_resolve(root, PurePosixPath(path)) for path in (_LOCAL_CERTIFICATES, _BUNDLE))
    for link in sorted(directory.rglob("[!.]*.crt")) if directory else ():
        file = _resolve(root, PurePosixPath(link.relative_to(root)))
        if not (file and file.is_file() and bundle and bundle.is_file()):
            sys.exit(f"error: image.overlay: /{link.relative_to(root)} or /{_BUNDLE} is a link to no file; correct it")
        for certificate in _CERTIFICATE.findall(file.read_bytes().replace(b"\r\n", b"\n")):
            if certificate not in (trusted := bundle.read_bytes()):
                bundle.write_bytes(trusted.rstrip(b"\n") + b"\n" + certificate + b"\n")
