"""A check of the trial's gate: whether a pod on this node would have a network.

The CNI configuration outlives a boot, so the Node is Ready even if the release cannot give a pod an address.
"""

import json
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run, succeeds
from monok8s.hardware import clock
from monok8s.kube import kubectl
from monok8s.model.nodes import Object, has_ended
from monok8s.system.machine import Machine
from monok8s.system.rules.network import GATE_SANDBOX

_CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])), 3)"
_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull")
_STEADY_FOR = timedelta(seconds=10)
_TRY_EVERY = 1.0


def _plugin(command: str, namespace: Path, configuration: Object) -> str:
    name = configuration["type"]
    variables = {"COMMAND": command, "CONTAINERID": GATE_SANDBOX, "NETNS": namespace, "IFNAME": "eth0"}
    environment = [f"CNI_{key}={value}" for key, value in (variables | {"PATH": paths.CNI_PLUGINS}).items()]
    try:
        return run("env", *environment, paths.CNI_PLUGINS / name, stdin=json.dumps(configuration), timeout=30)
    except CommandFailure as failure:
        cause = " ".join((failure.printed + failure.output).split())[:300]
        raise Failure(f"the CNI plugin {name} has failed: {cause}") from None


@contextmanager
def _sandbox() -> Iterator[Path]:
    """Makes a network namespace with the CNI plugins and configuration that the runtime uses for a pod."""
    namespace, network = paths.RUN / "gate-netns", json.loads(paths.CNI_CONFIG.read_bytes())
    plugins = [plugin | {key: network[key] for key in ("cniVersion", "name")} for plugin in network["plugins"]]

    def remove() -> None:
        if namespace.exists():
            for plugin in reversed(plugins):
                with suppress(Failure):
                    _plugin("DEL", namespace, plugin)
            succeeds("umount", namespace)
            namespace.unlink()

    # A `ctl init` that was killed may have left it.
    remove()
    namespace.touch()
    try:
        run("unshare", f"--net={namespace}", "true")
        earlier: Object = {}
        for plugin in plugins:
            earlier = {"prevResult": json.loads(_plugin("ADD", namespace, {**plugin, **earlier}))}
        yield namespace
    finally:
        remove()


def _statuses(pod: Object) -> list[Object]:
    return list(pod.get("status", {}).get("containerStatuses") or ())


def _is_kube_proxy(pod: Object) -> bool:
    """Whether this is kube-proxy. One that lacks its image is ignored: that is no fault of the release."""
    metadata = pod["metadata"]
    named = (metadata["namespace"], metadata.get("labels", {}).get("k8s-app")) == ("kube-system", "kube-proxy")
    return named and not any(found["state"].get("waiting", {}).get("reason") in _NO_IMAGE for found in _statuses(pod))


def _installs_cni(pod: Object) -> bool:
    daemon = any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ()))
    mounted = [volume.get("hostPath", {}).get("path", "") for volume in pod["spec"].get("volumes", ())]
    return daemon and any(path.startswith("/etc/cni") for path in mounted)


def _stays_up(pod: Object) -> bool:
    """Whether its containers have run for a while in this boot. Readiness may depend on other nodes."""
    booted = clock.boot_time()
    starts = [found["state"].get("running", {}).get("startedAt") for found in _statuses(pod)]
    latest = datetime.now(UTC) - _STEADY_FOR
    return bool(starts) and all(start and booted <= datetime.fromisoformat(start) <= latest for start in starts)


def _reach_service(*within: str) -> None:
    spec = json.loads(kubectl.as_node("get", "--raw", "/api/v1/namespaces/default/services/kubernetes"))["spec"]
    address, port = spec["clusterIP"], str(spec["ports"][0]["port"])
    if not succeeds(*within, sys.executable, "-I", "-S", "-c", _CONNECT, address, port):
        raise Failure(f"kube-proxy does not forward to the Service kubernetes, {address}:{port}")


def _require_network(machine: Machine) -> None:
    own = quote(f"spec.nodeName={machine.config.name}")
    listed = json.loads(kubectl.as_node("get", "--raw", f"/api/v1/pods?fieldSelector={own}"))["items"]
    pods = [pod for pod in listed if not has_ended(pod) and "deletionTimestamp" not in pod["metadata"]]
    proxied = any(map(_is_kube_proxy, pods))
    if machine.config.uses_bridge:
        with _sandbox() as namespace:
            if proxied:
                _reach_service("nsenter", f"--net={namespace}")
        return
    for pod in filter(_installs_cni, pods):
        if not _stays_up(pod):
            raise Failure(f"the pod {pod['metadata']['namespace']}/{pod['metadata']['name']} does not stay up")
    if proxied:
        _reach_service()


class PodNetwork:
    """Runs the check once a second until it passes, and then no more: it costs a dozen processes."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._due = machine, 0.0
        self._missing: str | None = "it has not been tried"
        # Two tries at once would remove each other's sandbox.
        self._trying = threading.Lock()

    def missing(self) -> str | None:
        with self._trying:
            if self._missing and time.monotonic() >= self._due:
                try:
                    _require_network(self._machine)
                    self._missing = None
                except (Failure, OSError, ValueError, LookupError) as fault:
                    self._missing, self._due = str(fault) or type(fault).__name__, time.monotonic() + _TRY_EVERY
            return self._missing
