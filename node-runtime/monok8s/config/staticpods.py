"""Restarts one of the control plane's programs on new files, and watches it come back."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import yaml

from monok8s.base import errors, paths
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, succeeds
from monok8s.base.retry import attempts, wait
from monok8s.cluster import apiserver, virtualip
from monok8s.config.rules.controlplane import in_force, last_words
from monok8s.config.rules.settings import Object
from monok8s.etcd import client as etcd
from monok8s.runtime import runtimes
from monok8s.system import services
from monok8s.system.machine import Machine
from monok8s.upgrade.host import components

log = logging.getLogger(__name__)
_PATIENCE = 240
_SERVER = "kube-apiserver"


def manifest(program: str) -> Object:
    file = paths.MANIFESTS / f"{program}.yaml"
    try:
        pod: Object = yaml.safe_load(file.read_bytes())
        in_force(pod)
    except (yaml.YAMLError, LookupError, TypeError, AttributeError):
        raise Failure(f"{file} is not a pod's manifest; correct it") from None
    return pod


def require_flags(machine: Machine, program: str, flags: dict[str, str]) -> None:
    """Has the program parse the flags, beside the one that runs."""
    runtime, pod = runtimes.of(machine.release), f"{program}-{machine.config.name}"
    for container in (each for each in runtime.containers() if (each.pod, each.name) == (pod, program)):
        try:
            runtime.execute(container, [program, *(f"--{name}={value}" for name, value in flags.items()), "--help"], 60)
        except CommandFailure as failure:
            said = last_words([line for line in failure.output.splitlines() if not line.startswith(("ctr:", " "))])
            raise Failure(f"{program} refuses its extraArgs: {said}; correct them") from None


def _runs(machine: Machine, program: str) -> set[Path]:
    """The kubelet begins a log for each start of a container."""
    return set(paths.POD_LOGS.glob(f"kube-system_{program}-{machine.config.name}_*/{program}/*.log"))


def _said(file: Path) -> str:
    # Each line begins with a time, a stream and a flag.
    return last_words([line.split(" ", 3)[-1] for line in file.read_text(errors="replace").splitlines()[-200:]])


def _processes(program: str) -> str:
    return f"^{re.escape(program)} "


def _stop(program: str) -> None:
    if program == "etcd":
        etcd.stop_with_api_server()
        return
    # The API server's open watches would keep it for a minute, serving nobody.
    succeeds("pkill", "-KILL" if program == _SERVER else "-TERM", "--full", _processes(program))
    wait(
        lambda: f"{program} does not stop" if succeeds("pgrep", "--full", _processes(program)) else None, 60, quiet=True
    )


@contextmanager
def _without_clients(machine: Machine) -> Iterator[None]:
    """Hands the virtual IP to another control plane, and keeps other hosts from a server that is starting."""
    services.stop(virtualip.SERVICE)
    with errors.tolerating("hold back the API server's clients"):
        apiserver.close_port(_PATIENCE)
    try:
        yield
    finally:
        apiserver.open_port()
        virtualip.start(machine)


def _check(machine: Machine, program: str) -> Callable[[], str | None]:
    if program in components.NAMES:
        return partial(components.Watch(machine).missing, program)
    return lambda: etcd.unready() or apiserver.unready(machine)


def _restart(machine: Machine, program: str, change: Callable[[], object], *, on_trial: bool) -> None:
    # A kubelet that runs would start the old container again, or first wait for an API server that has no etcd.
    services.stop("kubelet")
    try:
        change()
        _stop(program)
        earlier = _runs(machine, program)
    finally:
        services.start("kubelet")
    missing, runs = _check(machine, program), list[Path]()
    for _ in attempts(_PATIENCE):
        runs = sorted(_runs(machine, program) - earlier, key=lambda file: file.stat().st_mtime)
        if on_trial and len(runs) > 1:
            raise Failure(f"{program} exits: {_said(runs[0])}")
        if not missing():
            return
    raise Failure(f"{program} is not healthy after {_PATIENCE} s" + "".join(f": {_said(file)}" for file in runs[-1:]))


def restart(machine: Machine, program: str, change: Callable[[], object], *, on_trial: bool) -> None:
    """Calls `change` while the kubelet is stopped. On trial, the program's first exit is a failure."""
    log.info("restarting %s", program)
    if program in components.NAMES:
        _restart(machine, program, change, on_trial=on_trial)
        return
    with _without_clients(machine):
        _restart(machine, program, change, on_trial=on_trial)
