"""This control plane's own etcd member."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from monok8s.host import paths, transfer
from monok8s.host.process import CommandFailure, run
from monok8s.host.transfer import Unreachable
from monok8s.model.errors import Failure
from monok8s.model.pacing import Fsyncs, fsyncs_in
from monok8s.model.quorum import Member, require_removable, voters

log = logging.getLogger(__name__)

MANIFEST = paths.MANIFESTS / "etcd.yaml"
_PKI = paths.PKI / "etcd"


def manifest_tag() -> str:
    image: str = yaml.safe_load(MANIFEST.read_text())["spec"]["containers"][0]["image"]
    return image.rpartition(":")[2]


def unready() -> str | None:
    try:
        healthy = json.loads(transfer.fetch("http://127.0.0.1:2381/health")).get("health") == "true"
    except (Failure, ValueError):
        healthy = False
    return None if healthy else "it is not healthy"


def _metrics() -> bytes:
    try:
        with closing(HTTPConnection("127.0.0.1", 2381, timeout=2)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read()
    except (OSError, HTTPException):
        return b""


def leads() -> bool:
    return b"\netcd_server_is_leader 1\n" in _metrics()


def fsyncs() -> Fsyncs | None:
    return fsyncs_in(_metrics())


def size() -> int:
    total = 0
    for file in paths.ETCD.rglob("*"):
        # etcd deletes files as it runs.
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def _etcdctl(*arguments: str | Path, timeout: float, at: str = "127.0.0.1") -> str:
    client = _PKI / "healthcheck-client"
    access = (f"--cacert={_PKI / 'ca.crt'}", f"--cert={client}.crt", f"--key={client}.key")
    return run("etcdctl", *arguments, f"--endpoints=https://{at}:2379", *access, timeout=timeout)


def _listed() -> list[dict[str, Any]]:
    return list(json.loads(_etcdctl("member", "list", "--write-out=json", timeout=30))["members"])


def member_count() -> int:
    return len(_listed())


def _examined(listed: dict[str, Any]) -> Member:
    address, status = urlsplit(listed["peerURLs"][0]).hostname or "", {}
    with suppress(Failure):
        answer = _etcdctl("endpoint", "status", "--write-out=json", "--command-timeout=3s", timeout=30, at=address)
        status = json.loads(answer)[0]["Status"]
    return Member(
        name=listed.get("name", ""),
        id=f"{listed['ID']:x}",
        address=address,
        # Another cluster's member may have come to that address.
        healthy=status.get("header", {}).get("member_id") == listed["ID"] and not status.get("errors"),
        leader=status.get("leader") == listed["ID"],
        learner=listed.get("isLearner", False),
        version=status.get("version", ""),
        database_bytes=status.get("dbSize", 0),
    )


def members() -> list[Member]:
    """As this node sees them. Fails if its own member does not answer, or has no quorum."""
    try:
        listed = _listed()
    except CommandFailure:
        raise Failure("its etcd member does not answer, or has no quorum") from None
    with ThreadPoolExecutor(len(listed)) as pool:
        return sorted(pool.map(_examined, listed), key=lambda member: member.name)


def remove(name: str, address: str) -> None:
    """Another node's member, if it has one. One whose join was cut short has only an address."""
    known = members()
    for member in (m for m in known if m.name == name or (not m.name and m.address == address)):
        require_removable(voters(known), [member.name or member.address])
        log.info("removing the etcd member of %s", name)
        try:
            _etcdctl("member", "remove", member.id, timeout=60)
        except CommandFailure as failure:
            # etcd refuses until its members have been connected for five seconds, and during an election.
            raise Unreachable(f"etcd has not removed {name}: {failure.output[-200:]}") from None


def snapshot(file: Path) -> None:
    _etcdctl("snapshot", "save", file, timeout=600)
