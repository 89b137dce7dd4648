"""Stand-ins for the two archives of the flavor alpine, as a mirror serves them."""

import gzip
import hashlib
import io
import tarfile
from pathlib import Path

from monok8s_pulumi.build.fetch import alpine
from support import crictl

# It only stays up, as a service does.
_CRIO = b'#!/bin/sh\n[ "$1" = --version ] || exec sleep infinity\n'


def crio_bundle():
    """Laid out as scripts/bundle/build of cri-o/packaging lays it out."""
    members = {f"bin/{name}": _CRIO for name in ("crio", "pinns", "conmon", "conmonrs", "crun", "runc")}
    members |= {f"cni-plugins/{name}": _CRIO for name in ("bridge", "host-local", "loopback", "portmap", "LICENSE")}
    members |= {"bin/crictl": Path(crictl.__file__).read_bytes(), "etc/10-crio.conf": b"", "install": b""}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for path, content in members.items():
            member = tarfile.TarInfo(f"cri-o/{path}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), 0, mtime=0)


def add_to(content, version, architecture, root):
    """`root` is the bytes of the smallest root's archive."""
    archives = alpine.archives(version, architecture, "")
    for archive, data in ((archives["ALPINE"], root), (archives["CRIO"], crio_bundle())):
        content.files[f"/{archive.path}"] = data
        line = f"{hashlib.sha256(data).hexdigest()}  {Path(archive.path).name}\n"
        content.files[f"/{archive.path}{archive.checksum}"] = line.encode()
    return content
