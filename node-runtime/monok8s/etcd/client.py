"""Configures, stops and queries this control plane's etcd member, and changes etcd's membership."""

import json
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from monok8s.base import files, http, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.process import CommandFailure, run, succeeds
from monok8s.base.retry import wait
from monok8s.etcd.rules.backups import API_SERVER_PROCESS, ETCD_PROCESS
from monok8s.etcd.rules.database import CONFIGURATION_KEY, DEFAULT_QUOTA
from monok8s.etcd.rules.pacing import Fsyncs, fsyncs_in
from monok8s.etcd.rules.quorum import Member, require_removable, voters
from monok8s.kube.rules import staticpod

log = logging.getLogger(__name__)

MANIFEST = paths.MANIFESTS / "etcd.yaml"
# With this and no data, etcd exits. Without it, it would form a new and empty cluster.
NO_NEW_CLUSTER = {"initial-cluster-state": "existing"}


def manifest_tag() -> str:
    image: str = yaml.safe_load(MANIFEST.read_text())["spec"]["containers"][0]["image"]
    return image.rpartition(":")[2]


def flags() -> dict[str, str]:
    try:
        return staticpod.flags(yaml.safe_load(MANIFEST.read_bytes()))
    except (yaml.YAMLError, LookupError, TypeError, AttributeError):
        raise Failure(f"{MANIFEST} is not a pod's manifest; correct it") from None


def set_flags(values: Mapping[str, str]) -> bool:
    """Sets flags in etcd's manifest. Returns whether it changed, which makes a running kubelet restart etcd."""
    if changed := not values.items() <= flags().items():
        pod = staticpod.with_flags(yaml.safe_load(MANIFEST.read_bytes()), values)
        files.write(MANIFEST, yaml.safe_dump(pod, width=1 << 16), 0o600)
    return changed


def forbid_new_cluster() -> bool:
    return set_flags(NO_NEW_CLUSTER)


def runs() -> bool:
    return succeeds("pgrep", "--full", ETCD_PROCESS)


def _kill(signal: str) -> bool:
    found = succeeds("pkill", f"-{signal}", "--full", ETCD_PROCESS)
    wait(lambda: "etcd does not stop" if runs() else None, 30, interval=0.2, quiet=True)
    return found


def stop_with_api_server() -> bool:
    """Stops etcd and the API server, once the kubelet is stopped. Returns whether etcd ran and exited cleanly."""
    # The API server's open watches would delay its exit, and etcd's, by a minute.
    succeeds("pkill", "-KILL", "--full", API_SERVER_PROCESS)
    try:
        return _kill("TERM")
    except Failure:
        _kill("KILL")
        return False


def peer_url(address: str) -> str:
    return f"https://{address}:2380"


def unready() -> str | None:
    try:
        healthy = json.loads(http.fetch("http://127.0.0.1:2381/health")).get("health") == "true"
    except (Failure, ValueError):
        healthy = False
    return None if healthy else "it is not healthy"


def _metrics() -> bytes:
    try:
        return http.ask("127.0.0.1", 2381, "/metrics", timeout=2, limit=None).body
    except http.FAULTS:
        return b""


def leads() -> bool:
    return b"\netcd_server_is_leader 1\n" in _metrics()


def fsyncs() -> Fsyncs | None:
    return fsyncs_in(_metrics())


def database() -> Path:
    return paths.ETCD / "member/snap/db"


def database_size() -> int:
    """The size of the database, and so of a snapshot. It excludes the write-ahead log, of some hundred MiB."""
    with suppress(FileNotFoundError):
        return database().stat().st_size
    return 0


def size() -> int:
    total = 0
    for file in paths.ETCD.rglob("*"):
        # etcd deletes files as it runs.
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def etcdctl(*arguments: str | Path, timeout: float, at: str = "127.0.0.1") -> str:
    client = paths.PKI / "etcd/healthcheck-client"
    access = (f"--cacert={paths.PKI / 'etcd/ca.crt'}", f"--cert={client}.crt", f"--key={client}.key")
    return run("etcdctl", *arguments, f"--endpoints=https://{at}:2379", *access, timeout=timeout)


def listed(at: str = "127.0.0.1") -> list[dict[str, Any]]:
    return list(json.loads(etcdctl("member", "list", "--write-out=json", timeout=30, at=at))["members"])


def holds_cluster(at: str = "127.0.0.1") -> bool:
    """Whether etcd holds a Kubernetes cluster. Fails if the member at that address has no quorum."""
    return bool(etcdctl("get", CONFIGURATION_KEY, "--keys-only", timeout=30, at=at).strip())


def member_count() -> int:
    return len(listed())


def status(at: str = "127.0.0.1") -> dict[str, Any]:
    answer = etcdctl("endpoint", "status", "--write-out=json", "--command-timeout=3s", timeout=30, at=at)
    return dict(json.loads(answer)[0]["Status"])


def quota() -> int:
    given = flags().get("quota-backend-bytes", "")
    return (int(given) if given.isdecimal() else 0) or DEFAULT_QUOTA


def _with_status(entry: dict[str, Any]) -> Member:
    address, said = urlsplit(entry["peerURLs"][0]).hostname or "", {}
    with suppress(Failure):
        said = status(address)
    return Member(
        name=entry.get("name", ""),
        id=f"{entry['ID']:x}",
        address=address,
        # The address may now belong to a member of another cluster.
        healthy=said.get("header", {}).get("member_id") == entry["ID"] and not said.get("errors"),
        leader=said.get("leader") == entry["ID"],
        learner=entry.get("isLearner", False),
        version=said.get("version", ""),
        database_bytes=said.get("dbSize", 0),
    )


def members() -> list[Member]:
    """Lists the members with their health. Fails if this node's member does not answer, or has no quorum."""
    try:
        found = listed()
    except CommandFailure:
        raise Failure("its etcd member does not answer, or has no quorum") from None
    with ThreadPoolExecutor(len(found)) as pool:
        return sorted(pool.map(_with_status, found), key=lambda member: member.name)


def remove_by_id(member: str, at: str = "127.0.0.1") -> None:
    etcdctl("member", "remove", member, timeout=60, at=at)


def add(name: str, url: str, at: str) -> None:
    def added() -> None:
        # The answer to an earlier try may have been lost.
        if not any(url in member["peerURLs"] for member in listed(at)):
            etcdctl("member", "add", name, f"--peer-urls={url}", timeout=60, at=at)

    # etcd refuses until its members have been connected for five seconds.
    wait(added, 20, interval=1, quiet=True)


def remove(name: str, address: str) -> None:
    """Removes another node's member, if it has one. After an interrupted join it has an address but no name."""
    known = members()
    for member in (m for m in known if m.name == name or (not m.name and m.address == address)):
        require_removable(voters(known), [member.name or member.address])
        log.info("removing the etcd member of %s", name)
        try:
            remove_by_id(member.id)
        except CommandFailure as failure:
            # etcd refuses until its members have been connected for five seconds, and during an election.
            raise Unreachable(f"etcd has not removed {name}: {failure.output[-200:]}") from None


def snapshot(file: Path) -> None:
    if not holds_cluster():
        raise Failure(
            "its etcd is empty, so no snapshot is taken; "
            "restore the cluster as docs/how-to/back-up-and-restore.md describes"
        )
    etcdctl("snapshot", "save", file, timeout=600)
