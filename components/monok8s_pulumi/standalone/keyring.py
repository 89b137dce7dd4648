"""A fleet with no stack: a file of keys, and beside it a list of the devices that were flashed with them."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from functools import cached_property
from ipaddress import IPv4Interface
from pathlib import Path
from typing import TypeVar

from monok8s.base import documents, files
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Host
from monok8s_pulumi.lab.lab import Lab
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.standalone import buildenv, clusterconfig
from monok8s_pulumi.steps.requests import Flashed
from monok8s_pulumi.workstation import cache
from monok8s_pulumi.workstation.keys import StackKeys, read

T = TypeVar("T")
VARIABLE = "MONOK8S_KEYS"
# The steps, and the installers of every release, give their advice in a stack's words.
_REWORDED = {
    r"devices\.\S+?\.(wipe|serial|generation)\b": r"--\1",
    r"`wipe: (\S+)`": r"--wipe \1",
    r"run `pulumi up` again": "run this again",
    r"restore the state or run `monok8s keys import`": "give the --keys that it was flashed with",
}


class Inventory(Document, frozen=True, kw_only=True):
    devices: dict[str, Flashed] = {}


def name_of(file: Path) -> str:
    """By the path and not the content, so that a lab can be removed when its keys are lost."""
    return f"keys-{hashlib.sha256(bytes(file.resolve())).hexdigest()[:8]}"


def reworded(message: str) -> str:
    for pattern, ours in _REWORDED.items():
        message = re.sub(pattern, ours, message)
    return message


class Keyring(Stack):
    has_configuration = False

    def __init__(self, file: Path, env_files: Sequence[Path] = ()) -> None:
        super().__init__(name_of(file))
        self.project = Path.cwd()
        self.file, self._env_files = file, env_files
        self.inventory = file.with_name(f"{file.stem}.devices.json")

    def pulumi(self, *arguments: str, stdin: bytes = b"") -> str:
        raise Failure(f"this needs a stack, and {self.file} is in use instead; give --stack")

    def setting(self, key: str) -> str:
        """What the configuration of a stack with these keys would hold."""
        if key == "devices":
            return json.dumps({"any": {"board": buildenv.board(buildenv.read())}})
        if key == "image":
            return json.dumps(buildenv.image(buildenv.read()))
        return documents.encode(self.keys).decode() if key == "keys" else ""

    def results(self, step: str) -> list[str]:
        return []

    def requests(self, step: str, kind: type[T]) -> list[T]:
        return []

    @property
    def lab(self) -> Lab:
        return Lab.of("monok8s", self.name)

    @cached_property
    def keys(self) -> StackKeys:
        if not self.file.exists():
            raise Failure(f"there is no {self.file}; name your keys, or make some: monok8s keys new {self.file}")
        return read(self.file)

    def _listed(self) -> dict[str, Flashed]:
        listed = (files.load(self.inventory, Inventory) or Inventory()).devices
        return {name: device for name, device in listed.items() if device.stack_id == self.keys.stack_id}

    def remember(self, device: Flashed) -> None:
        with files.locked(cache.lock(self.name)):
            others = {name: d for name, d in self._listed().items() if d.host.address != device.host.address}
            files.save(self.inventory, Inventory(devices=others | {device.host.name: device}))

    def _described(self, node: NodeConfig) -> Flashed:
        return Flashed(
            host=Host(name=node.name, address=str(IPv4Interface(node.network.management_cidr).ip)),
            role=node.cluster_role,
            endpoint=node.endpoint,
            stack_id=self.keys.stack_id,
            board="",
            install="",
            settings="",
        )

    @cached_property
    def devices(self) -> dict[str, Flashed]:
        described = {node.name: self._described(node) for node in map(clusterconfig.read, self._env_files)}
        if not (found := self._listed() | described):
            raise Failure(
                f"no device is known to have the keys {self.keys.stack_id} of {self.file}; run `monok8s flash`, "
                "or give each one's cluster.env with --env-file"
            )
        return dict(sorted(found.items()))

    def client(self, name: str) -> NodeClient:
        if name not in self.devices:
            known = ", ".join(self.devices)
            raise Failure(f"there is no device {name}; name {known}, or give its cluster.env with --env-file")
        return NodeClient(self.keys, self.devices[name].host)

    @property
    def kubeconfig(self) -> str:
        """A control plane's own. Workers of someone else's cluster have only the one that the user holds."""
        faults = []
        for plane in self.control_planes:
            try:
                return self.client(plane.host.name).admin_kubeconfig()
            except Failure as fault:
                faults.append(str(fault))
        if faults:
            raise Failure(f"no control plane gives its kubeconfig ({'; '.join(faults)}); see `monok8s status`")
        if (own := Path(os.environ.get("KUBECONFIG", "").partition(os.pathsep)[0])).is_file():
            return documents.as_text(own.read_bytes())
        raise Failure("no device is a control plane; set KUBECONFIG to the file of the cluster that they have joined")
