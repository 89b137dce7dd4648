"""What a stack's state knows, read through the Pulumi CLI so that any backend and secrets provider works."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run
from monok8s_pulumi.device import controlplanes, credential
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.lab.lab import Lab
from monok8s_pulumi.steps.external import external_name
from monok8s_pulumi.steps.requests import Access, Endpoint, Flashed, LabRequest
from monok8s_pulumi.workstation import project, sources
from monok8s_pulumi.workstation.keptkeys import KeptKeys
from monok8s_pulumi.workstation.keys import StackKeys

T = TypeVar("T")
# The key by which Pulumi marks a secret.
_SECRET = "4dabf18193072939515e22adb298388d"


def _revealed(value: Any) -> str:
    return str(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if not isinstance(value, dict):
        return value
    return _plain(json.loads(value["plaintext"])) if _SECRET in value else {k: _plain(v) for k, v in value.items()}


class Stack:
    has_configuration = True

    def __init__(self, name: str | None) -> None:
        self._given = name
        above = (Path.cwd(), *Path.cwd().parents, sources.ROOT)
        self.project = next((each for each in above if (each / "Pulumi.yaml").exists()), Path.cwd())

    def pulumi(self, *arguments: str, stdin: bytes = b"") -> str:
        chosen = [f"--stack={self._given}"] if self._given else []
        try:
            return run("pulumi", *arguments, *chosen, f"--cwd={self.project}", "--non-interactive", stdin=stdin)
        except CommandFailure as failure:
            fix = "Correct the stack's file" if "yaml: " in failure.output else "Has `. ./activate` been run?"
            raise Failure(f"{failure.output.removeprefix('error: ')}. {fix}") from None

    def setting(self, key: str) -> str:
        names = (name.partition(":")[2] for name in json.loads(self.pulumi("config", "--json")))
        return self.pulumi("config", "get", key) if key in names else ""

    @cached_property
    def name(self) -> str:
        return (self._given or self.pulumi("stack", "--show-name").strip()).rpartition("/")[2]

    @cached_property
    def kept_keys(self) -> StackKeys | None:
        """Those that `pulumi destroy` has left."""
        return KeptKeys(self.project).find(self.pulumi("stack", "--show-name").strip())

    @cached_property
    def project_name(self) -> str:
        return project.name(self.project / "Pulumi.yaml")

    @property
    def lab(self) -> Lab:
        """A lab keeps its name when its stack is renamed. It may also outlive the stack, or its passphrase."""
        with suppress(Failure):
            for request in self.requests("lab-network", LabRequest):
                return Lab(request.lab)
        return Lab.of(self.project_name, self.name)

    @cached_property
    def _resources(self) -> list[dict[str, Any]]:
        # Not the stack's outputs: an update that fails half-way has none, and that is when this is needed most.
        exported = json.loads(self.pulumi("stack", "export", "--show-secrets"))
        return exported["deployment"].get("resources") or []

    def _runs(self, step: str) -> list[dict[str, Any]]:
        outputs = (resource.get("outputs", {}) for resource in self._resources)
        return [output for output in outputs if output.get("create") == f"exec monok8s step {step}"]

    def results(self, step: str) -> list[str]:
        return [_revealed(run["stdout"]) for run in self._runs(step)]

    def requests(self, step: str, kind: type[T]) -> list[T]:
        return [documents.decode(_revealed(run["stdin"]), kind, "the state") for run in self._runs(step)]

    def objects(self) -> list[tuple[dict[str, Any], str]]:
        """The manifests of monok8s's own components, in an order in which they can be made, each with its manager."""
        ours = (r for r in self._resources if r["type"].startswith("kubernetes:") and "monok8s:index:" in r["urn"])
        return [(_plain(r["inputs"]), r.get("outputs", {}).get("__fieldManager", "pulumi-kubernetes")) for r in ours]

    def _result(self, step: str, what: str) -> str:
        if results := self.results(step):
            return results[-1]
        raise Failure(f"the stack {self.name} has no {what} yet; run `pulumi up`")

    @property
    def keys(self) -> StackKeys:
        if not self.results("keys") and self.kept_keys:
            return self.kept_keys
        return documents.decode(self._result("keys", "keys"), StackKeys, "the stack's keys")

    def owns(self, upgrade: str) -> bool:
        """Whether an OSUpgrade is for this stack's nodes, in a cluster that stacks may share."""
        if self.results("join-cluster"):
            return upgrade == external_name(self.keys.stack_id)
        return not re.fullmatch(external_name("[0-9a-f]{16}"), upgrade)

    @property
    def has_only_a_token(self) -> bool:
        return [result.strip() for result in self.results("join-cluster")] == [""]

    @property
    def kubeconfig(self) -> str:
        if self.has_only_a_token:
            raise Failure(f"the stack {self.name} has only joinToken, and so no access; set joinKubeconfig")
        if joined := self.results("join-cluster"):
            return joined[-1] + "\n"
        first = self._result("cluster", "cluster")
        planes = self.control_planes
        if planes and credential.is_stale(first, endpoint := planes[0].endpoint, datetime.now(UTC)):
            with suppress(Failure):
                first = controlplanes.renewed_kubeconfig(self.keys, [plane.host for plane in planes], first, endpoint)
        return first + "\n"

    @cached_property
    def devices(self) -> dict[str, Flashed]:
        # An update that failed leaves an earlier generation in the state too, after the later one.
        flashed = (documents.decode(text, Flashed, "the state") for text in reversed(self.results("flash")))
        return {
            device.host.name: self._moved(device) for device in sorted(flashed, key=lambda device: device.host.name)
        }

    @cached_property
    def _accesses(self) -> dict[str, Access]:
        found = (documents.decode(text, Access, "the state") for text in self.results("access"))
        return {each.install: each for each in found}

    @cached_property
    def _endpoints(self) -> dict[str, Endpoint]:
        found = (documents.decode(text, Endpoint, "the state") for text in self.results("endpoint"))
        return {install: each for each in found for install in each.installs}

    def access(self, device: Flashed) -> Access | None:
        """How the device has been reached since its flash, if the state knows."""
        return self._accesses.get(device.install)

    def endpoint(self, device: Flashed) -> Endpoint | None:
        return self._endpoints.get(device.install)

    def _moved(self, device: Flashed) -> Flashed:
        access, endpoint = self.access(device), self.endpoint(device)
        return replace(access.of(device) if access else device, endpoint=(endpoint or device).endpoint)

    @property
    def control_planes(self) -> list[Flashed]:
        return [device for device in self.devices.values() if device.role == "control-plane"]

    def client(self, name: str) -> NodeClient:
        if name not in self.devices:
            raise Failure(
                f"the stack {self.name} has flashed no {name}; it has {', '.join(self.devices) or 'no device'}"
            )
        return NodeClient(self.keys, self.devices[name].host)
