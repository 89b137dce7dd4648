"""`monok8s support-bundle`. It takes only what is listed here, and all of that passes the redactor."""

import io
import json
import logging
import os
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from monok8s.base import files
from monok8s.base.errors import Failure, Unreachable
from monok8s.kube.api import Api, ApiUnavailable
from monok8s.model import clusterenv, crds, names
from monok8s_pulumi.device import diagnostics
from monok8s_pulumi.kube import access
from monok8s_pulumi.operations import secretsources, status
from monok8s_pulumi.operations.overview import Device
from monok8s_pulumi.operations.redaction import MASK, Redactor
from monok8s_pulumi.operations.stack import Stack

log = logging.getLogger(__name__)
UNCHECKED = "the cluster's Secrets could not be read, so one that a program has logged is found only by its shape"


def _objects() -> dict[str, str]:
    found = {"version": "/version", "nodes": "/api/v1/nodes"}
    found |= {plural: f"/apis/{names.API_VERSION}/{plural}" for _, plural in (crds.UPGRADE, crds.PROGRESS, crds.CONFIG)}
    found["poddisruptionbudgets"] = "/apis/policy/v1/poddisruptionbudgets"
    kinds = {"/api/v1": ["pods", "events"], "/apis/apps/v1": ["daemonsets", "deployments"]}
    kinds["/apis/coordination.k8s.io/v1"] = ["leases"]
    for namespace in diagnostics.NAMESPACES:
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

    def device(self, device: Device) -> None:
        if not device.status:
            self.gaps.append(f"{device.name}: {device.fault}")
            return
        client = self.stack.client(device.name).or_installer()
        with self._optional(device.name):
            # First, so that nothing is taken from a device whose secrets are not known.
            secretsources.of_device(client, self.redactor)
            if device.status.release:
                with self._optional(f"{device.name}'s cluster.env", unless=Unreachable):
                    config = client.config().without_secrets()
                    self.contents[f"devices/{device.name}/cluster.env"] = clusterenv.render(config)
            for name, text in diagnostics.collect(client):
                self.contents[f"devices/{device.name}/{name}"] = text

    def _read_objects(self, api: Api) -> None:
        for name, path in _objects().items():
            with self._optional(name, unless=ApiUnavailable):
                self.contents[f"cluster/{name}.json"] = api.read(path)

    def cluster(self) -> None:
        knows_secrets = False
        with self._optional("the cluster"):
            self.redactor.learn_from(text := self.stack.kubeconfig)
            api = access.connect(text)
            # A credential that is refused is one gap, and not one for each object.
            api.read("/api")
            with self._optional("the cluster's Secrets", unless=ApiUnavailable):
                secretsources.of_cluster(api, self.redactor)
                knows_secrets = True
            self._read_objects(api)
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
            cluster = pool.submit(self.cluster)
            list(pool.map(self.device, seen.devices))
            cluster.result()
        self.gaps.sort()
        self.contents["missing.txt"] = "".join(f"{gap}\n" for gap in self.gaps)

    def archive(self, directory: str, time: float) -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6) as archive:
            for name, content in sorted(self.contents.items()):
                if isinstance(content, str):
                    data = self.redactor.text(content).encode(errors="replace")
                else:
                    data = json.dumps(self.redactor.document(_trimmed(content)), indent=1).encode() + b"\n"
                entry = tarfile.TarInfo(f"{directory}/{name}")
                entry.size, entry.mtime = len(data), int(time)
                archive.addfile(entry, io.BytesIO(data))
        return packed.getvalue()


def write(stack: Stack, file: Path | None) -> Path:
    now = datetime.now(UTC)
    directory = f"monok8s-support-{now:%Y%m%dT%H%M%SZ}"
    file = file or Path()
    file = file / f"{directory}.tar.gz" if file.is_dir() else file
    if file.exists() or file.is_symlink():
        raise Failure(f"{file} exists; remove it, or choose another name")
    if not os.access(file.parent, os.W_OK) or not file.parent.is_dir():
        raise Failure(f"{file.parent} is no directory that you can write to; choose another place")
    gathering = _Gathering(stack)
    gathering.everything()
    files.write_chunks(file, [gathering.archive(directory, now.timestamp())], 0o600)
    for gap in gathering.gaps:
        log.warning("%s", gathering.redactor.text(gap))
    return file
