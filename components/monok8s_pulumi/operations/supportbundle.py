"""`monok8s support-bundle`. It takes only what is listed here, and all of that passes the redactor."""

import io
import json
import logging
import os
import shlex
import tarfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from monok8s.base import files, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.kube.api import Api, ApiAway
from monok8s.model import clusterenv, crds, names
from monok8s.observe import report
from monok8s_pulumi.device import logs as nodelogs
from monok8s_pulumi.device.ssh import Connection
from monok8s_pulumi.operations import secretsources, status
from monok8s_pulumi.operations.overview import Device
from monok8s_pulumi.operations.redaction import MASK, Redactor
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation import kubeconfig

log = logging.getLogger(__name__)
LOG_BYTES = 512 * 1024
UNCHECKED = "the cluster's Secrets could not be read, so one that a program has logged is found only by its shape"
_NAMESPACES = ("kube-system", names.NAMESPACE)
_RUNS_KEPT = 2
_COMMAND_TIME = 60


def _commands() -> dict[str, str]:
    """No process's arguments or environment, and no file that a user may have written."""
    return {
        "release.json": f"cat {paths.RELEASE}",
        "state.txt": f"tail -vn +1 {paths.MEMBERSHIP} {paths.INIT_REPORT} {report.repairs_folder()}/* 2>/dev/null",
        "check.txt": "ctl check",
        "system.txt": f"uname -a; cat {paths.CMDLINE}; uptime; free -m; rc-status --all",
        "processes.txt": "ps -eo pid,ppid,user,stat,etime,time,rss,comm",
        "disks.txt": "df -k; df -i; cat /proc/mounts",
        "network.txt": "ip -s address; ip route; ip neighbour; cat /etc/resolv.conf",
        "firewall.txt": "iptables-save",
        "containers.txt": "if command -v crictl; then crictl ps -a; crictl images; "
        "else ctr -n k8s.io containers ls; ctr -n k8s.io tasks ls; ctr -n k8s.io images ls -q; fi",
        "kubelet.txt": f"tail -vn +1 {paths.KUBELET}/config.yaml {paths.KUBELET}/kubeadm-flags.env",
        "logs/kernel.log": nodelogs.READ_KERNEL,
    }


def _objects() -> dict[str, str]:
    found = {"version": "/version", "nodes": "/api/v1/nodes"}
    found |= {plural: f"/apis/{names.API_VERSION}/{plural}" for _, plural in (crds.UPGRADE, crds.PROGRESS, crds.CONFIG)}
    found["poddisruptionbudgets"] = "/apis/policy/v1/poddisruptionbudgets"
    kinds = {"/api/v1": ["pods", "events"], "/apis/apps/v1": ["daemonsets", "deployments"]}
    kinds["/apis/coordination.k8s.io/v1"] = ["leases"]
    for namespace in _NAMESPACES:
        for root, plurals in kinds.items():
            found |= {f"{namespace}/{plural}": f"{root}/namespaces/{namespace}/{plural}" for plural in plurals}
    for name in ("kubeadm-config", "kubelet-config"):
        found[f"kube-system/{name}"] = f"/api/v1/namespaces/kube-system/configmaps/{name}"
    return found


def _trimmed(value: Any, key: str = "") -> Any:
    """Without the places where people put secrets that have no telling name."""
    if isinstance(value, list):
        return [_trimmed(item, key) for item in value]
    if not isinstance(value, dict):
        return value
    if key in ("env", "httpHeaders") and "value" in value:
        return value | {"value": MASK}
    if key == "env" and all(isinstance(item, str) for item in value.values()):
        return dict.fromkeys(value, MASK)
    if key == "annotations":
        own = (f"{names.GROUP}/", "kubeadm.", "kubernetes.io/", "node.alpha.", "deployment.kubernetes.io/")
        return {name: item if name.startswith(own) else MASK for name, item in value.items()}
    return {name: _trimmed(item, name) for name, item in value.items() if name != "managedFields"}


class _Gathering:
    def __init__(self, stack: Stack) -> None:
        self.stack, self.redactor = stack, Redactor()
        # Text, or what becomes JSON. Nothing is redacted until every secret is known.
        self.contents: dict[str, Any] = {}
        self.gaps: list[str] = []

    @contextmanager
    def _optional(self, what: str, *, unless: type[Failure] | tuple[()] = ()) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            if isinstance(failure, unless):
                raise
            self.gaps.append(f"{what}: {failure}")

    def _output(self, connection: Connection, name: str, line: str, limit: int = LOG_BYTES) -> None:
        bounded = f"timeout {_COMMAND_TIME} sh -c {shlex.quote(line)} 2>&1 | tail -c {limit + 1}"
        output = connection.run("sh", "-c", bounded)
        # A line that is cut could begin inside a secret.
        output = output.partition(b"\n")[2] if len(output) > limit else output
        self.contents[f"devices/{connection.host.name}/{name}"] = output.decode(errors="replace")

    def _logs(self, connection: Connection) -> None:
        found, kept = nodelogs.listing(connection), Counter[tuple[str, str]]()
        wanted = {f"logs/{each.boot}/{each.name}.log": each.files for each in found.services}
        for run in found.containers:
            kept[run.pod, run.name] += 1
            is_ours = run.namespace in _NAMESPACES or run.pod.startswith(("monok8s-agent-", "monok8s-controller-"))
            if is_ours and (count := kept[run.pod, run.name]) <= _RUNS_KEPT:
                wanted[f"logs/pods/{run.pod}/{run.name}{'.previous' * (count - 1)}.log"] = (run.file,)
        for name, parts in wanted.items():
            self._output(connection, name, nodelogs.last_bytes(parts, LOG_BYTES + 1))

    def device(self, device: Device) -> None:
        if not device.status:
            self.gaps.append(f"{device.name}: {device.fault}")
            return
        connection = self.stack.connection(device.name)._replace(or_installer=True)
        with self._optional(device.name):
            # First, so that nothing is taken from a device whose secrets are not known.
            secretsources.of_device(connection, self.redactor)
            if device.status.release:
                with self._optional(f"{device.name}'s cluster.env", unless=Unreachable):
                    config = clusterenv.parse_stored(connection.run("cat", str(paths.CLUSTER_ENV)), "cluster.env")
                    self.contents[f"devices/{device.name}/cluster.env"] = clusterenv.render(config.without_secrets())
            for name, line in _commands().items():
                self._output(connection, name, line)
            self._logs(connection)

    def _read_objects(self, api: Api) -> None:
        for name, path in _objects().items():
            with self._optional(name, unless=ApiAway):
                self.contents[f"cluster/{name}.json"] = api.read(path)

    def cluster(self, devices: tuple[Device, ...]) -> None:
        knows_secrets = False
        with self._optional("the cluster"):
            self.redactor.learn_from(text := self.stack.kubeconfig)
            api = kubeconfig.connect(text)
            # A credential that is refused is one gap, and not one for each object.
            api.read("/api")
            with self._optional("the cluster's Secrets", unless=ApiAway):
                secretsources.of_cluster(api, self.redactor)
                knows_secrets = True
            self._read_objects(api)
        for plane in (device for device in devices if device.role == "control-plane" and device.status):
            if not knows_secrets:
                with self._optional("the Secrets in etcd"):
                    secretsources.of_etcd(self.stack.connection(plane.name), self.redactor)
                    knows_secrets = True
        if not knows_secrets:
            self.gaps.append(UNCHECKED)

    def everything(self) -> None:
        seen = status.look(self.stack)
        self.contents |= {"status.txt": status.text(seen) + "\n", "status.json": msgspec.to_builtins(seen)}
        secretsources.of_keys(self.stack, self.redactor)
        if self.stack.has_configuration:
            with self._optional("the stack's configuration"):
                self.contents["configuration.json"] = secretsources.of_configuration(self.stack, self.redactor)
        with ThreadPoolExecutor(8) as pool:
            for task in [
                pool.submit(self.cluster, seen.devices),
                *(pool.submit(self.device, device) for device in seen.devices),
            ]:
                task.result()
        self.gaps.sort()
        self.contents["missing.txt"] = "".join(f"{gap}\n" for gap in self.gaps)

    def archive(self, folder: str, time: float) -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6) as archive:
            for name, content in sorted(self.contents.items()):
                if isinstance(content, str):
                    data = self.redactor.text(content).encode(errors="replace")
                else:
                    data = json.dumps(self.redactor.document(_trimmed(content)), indent=1).encode() + b"\n"
                entry = tarfile.TarInfo(f"{folder}/{name}")
                entry.size, entry.mtime = len(data), int(time)
                archive.addfile(entry, io.BytesIO(data))
        return packed.getvalue()


def write(stack: Stack, file: Path | None) -> Path:
    now = datetime.now(UTC)
    folder = f"monok8s-support-{now:%Y%m%dT%H%M%SZ}"
    file = file or Path()
    file = file / f"{folder}.tar.gz" if file.is_dir() else file
    if file.exists() or file.is_symlink():
        raise Failure(f"{file} exists; remove it, or choose another name")
    if not os.access(file.parent, os.W_OK) or not file.parent.is_dir():
        raise Failure(f"{file.parent} is no folder that you can write to; choose another place")
    gathering = _Gathering(stack)
    gathering.everything()
    files.write_chunks(file, [gathering.archive(folder, now.timestamp())], 0o600)
    for gap in gathering.gaps:
        log.warning("%s", gathering.redactor.text(gap))
    return file
