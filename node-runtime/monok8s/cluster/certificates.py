"""Reads and renews the certificate files of this node."""

import base64
import hashlib
import re
import secrets
import ssl
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.cluster.rules.certificates import BACKDATED, Certificate

AUTHORITIES = ("ca", "front-proxy-ca", "etcd/ca")
# What `kubeadm certs renew all` covers.
_LEAVES = (
    *("apiserver", "apiserver-etcd-client", "apiserver-kubelet-client", "front-proxy-client"),
    *("etcd/server", "etcd/peer", "etcd/healthcheck-client"),
)
_KUBECONFIGS = ("admin.conf", "super-admin.conf", "controller-manager.conf", "scheduler.conf")
_YEAR = 365
_EMBEDDED = re.compile(rb"(?<=client-certificate-data: )\S+")
_BLOCK = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n?", re.DOTALL)


@lru_cache(maxsize=32)  # A boot asks twice about each, and each answer costs a process.
def read(name: str, pem: bytes | str) -> Certificate:
    dates = run("openssl", "x509", "-noout", "-startdate", "-enddate", stdin=pem).splitlines()
    start, end = (datetime.fromtimestamp(ssl.cert_time_to_seconds(line.partition("=")[2]), UTC) for line in dates)
    return Certificate(name=name, not_before=start, not_after=end, authority=name in AUTHORITIES)


def pem_in(file: Path) -> bytes:
    """The certificate in a file, which may be a kubeconfig or also hold the key."""
    content = file.read_bytes()
    if embedded := _EMBEDDED.search(content):
        return base64.b64decode(embedded[0])
    if not (found := _BLOCK.search(content)):
        raise Failure(f"{file} holds no certificate")
    return found[0]


def put(file: Path, pem: bytes) -> None:
    """Replaces the file's certificate. The key stays, so a power cut cannot leave a mismatched pair."""
    file, content = file.resolve(), file.read_bytes()
    pattern, new = (_EMBEDDED, base64.b64encode(pem)) if _EMBEDDED.search(content) else (_BLOCK, pem)
    files.write(file, pattern.sub(lambda _: new, content, count=1), file.stat().st_mode & 0o777)


def key_digest(pem: bytes) -> str:
    return hashlib.sha256(run("openssl", "x509", "-noout", "-pubkey", stdin=pem).encode()).hexdigest()


def _period(days: int) -> list[str]:
    start = datetime.now(UTC) - BACKDATED
    return ["-not_before", f"{start:%Y%m%d%H%M%SZ}", "-days", str(days)]


def signed_again(pem: bytes, authority: str, days: int, *options: str) -> bytes:
    """Signs a certificate with the same key, names and usages, valid from now."""
    signer: tuple[str | Path, ...] = ("-CA", file_of(authority), "-CAkey", paths.PKI / f"{authority}.key", *options)
    return run("openssl", "x509", *signer, "-set_serial", str(secrets.randbits(63)), *_period(days), stdin=pem).encode()


def names_in(name: str) -> list[str]:
    listed = run("openssl", "x509", "-noout", "-ext", "subjectAltName", "-in", file_of(name))
    addresses = (str(ip_address(text)) for text in re.findall(r"IP Address:([^,\s]+)", listed))
    return [*re.findall(r"DNS:([^,\s]+)", listed), *addresses]


def add_names(name: str, added: list[str]) -> None:
    """Signs a certificate of the cluster's CA again, unless it has these host names and addresses."""
    if (wanted := list(dict.fromkeys([*(present := names_in(name)), *added]))) == list(dict.fromkeys(present)):
        return
    entries = (f"{'IP' if re.fullmatch('[0-9.]+|.*:.*', each) else 'DNS'}:{each}" for each in wanted)
    with tempfile.NamedTemporaryFile("w", dir=paths.RUN) as extensions:
        print("subjectAltName =", ", ".join(entries), file=extensions, flush=True)
        put(file_of(name), signed_again(pem_in(file_of(name)), "ca", _YEAR, "-extfile", extensions.name))


def of_file(name: str, file: Path) -> Certificate | None:
    with suppress(FileNotFoundError, Failure):
        return read(name, pem_in(file))
    return None


def _found(names: Iterable[str]) -> list[Certificate]:
    return [found for name in names if (found := of_file(name, file_of(name)))]


def file_of(name: str) -> Path:
    return paths.KUBERNETES / name if name in _KUBECONFIGS else paths.PKI / f"{name}.crt"


def of_control_plane() -> list[Certificate]:
    return _found([*_LEAVES, *_KUBECONFIGS])


def of_kubelet() -> Certificate | None:
    return of_file("kubelet", paths.KUBELET_CLIENT)


def listed() -> list[Certificate]:
    return [*_found(AUTHORITIES), *of_control_plane(), *filter(None, [of_kubelet()])]
