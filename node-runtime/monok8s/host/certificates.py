"""The certificates that this node holds."""

import base64
import re
import ssl
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from monok8s.host import paths
from monok8s.host.process import run
from monok8s.model.certificates import Certificate
from monok8s.model.errors import Failure

AUTHORITIES = ("ca", "front-proxy-ca", "etcd/ca")
# What `kubeadm certs renew all` covers.
_LEAVES = (
    *("apiserver", "apiserver-etcd-client", "apiserver-kubelet-client", "front-proxy-client"),
    *("etcd/server", "etcd/peer", "etcd/healthcheck-client"),
)
_KUBECONFIGS = ("admin.conf", "super-admin.conf", "controller-manager.conf", "scheduler.conf")
KUBELET_CLIENT = paths.KUBELET / "pki/kubelet-client-current.pem"
KUBELET_SERVER = paths.KUBELET / "pki/kubelet.crt"


def read(name: str, pem: bytes | str) -> Certificate:
    dates = run("openssl", "x509", "-noout", "-startdate", "-enddate", stdin=pem).splitlines()
    start, end = (datetime.fromtimestamp(ssl.cert_time_to_seconds(line.partition("=")[2]), UTC) for line in dates)
    return Certificate(name=name, not_before=start, not_after=end, authority=name in AUTHORITIES)


def of_file(name: str, file: Path) -> Certificate | None:
    with suppress(FileNotFoundError, Failure):
        content = file.read_bytes()
        embedded = re.search(rb"client-certificate-data: (\S+)", content)
        return read(name, base64.b64decode(embedded[1]) if embedded else content)
    return None


def _found(files: dict[str, Path]) -> Iterator[Certificate]:
    return filter(None, map(of_file, files, files.values()))


def of_control_plane() -> list[Certificate]:
    files = {name: paths.PKI / f"{name}.crt" for name in _LEAVES}
    return list(_found(files | {name: paths.KUBERNETES / name for name in _KUBECONFIGS}))


def of_kubelet() -> Certificate | None:
    return of_file("kubelet", KUBELET_CLIENT)


def listed() -> list[Certificate]:
    authorities = _found({name: paths.PKI / f"{name}.crt" for name in AUTHORITIES})
    return [*authorities, *of_control_plane(), *filter(None, [of_kubelet()])]
