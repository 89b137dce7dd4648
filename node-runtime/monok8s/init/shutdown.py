"""`ctl stop-pods`: gives every pod its grace. The shutdown script runs it before it stops the runtime and etcd."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.config import nodespec, rendering
from monok8s.kube import pods
from monok8s.runtime import prestop, runtimes
from monok8s.runtime.rules import shutdown
from monok8s.runtime.rules.containers import Container
from monok8s.runtime.rules.shutdown import PodStop
from monok8s.runtime.runtimes import Runtime
from monok8s.system import services
from monok8s.system.machine import own_config, own_release

log = logging.getLogger(__name__)
T = TypeVar("T")
# What the kubelet leaves for the signal, even after a hook that has used all the grace.
_LEAST_SECONDS = 2


def _at_once(action: Callable[[T], None], items: Sequence[T]) -> None:
    with ThreadPoolExecutor(max(len(items), 1)) as pool:
        list(pool.map(action, items))


def _stop_container(containers: Runtime, deadline: float, container: Container) -> None:
    try:
        if (left := deadline - time.monotonic()) > 0:
            prestop.run_hook(containers, container, left)
    # A hook may fail in any way, and its container still gets its signal.
    except Exception as error:
        log.warning("warning: the preStop hook of %s has failed: %s", container, error)
    try:
        containers.stop(container, max(deadline - time.monotonic(), _LEAST_SECONDS))
    except (Failure, OSError) as failure:
        log.warning("warning: %s has not stopped by itself: %s", container, failure)


def _stop_pod(containers: Runtime, pod: PodStop) -> None:
    stop = partial(_stop_container, containers, time.monotonic() + pod.seconds)
    _at_once(stop, pod.containers)
    for sidecar in pod.sidecars:
        stop(sidecar)


def _specs() -> dict[tuple[str, str], dict[str, Any]]:
    try:
        return pods.specs(own_config().name)
    except (Failure, OSError, ValueError) as failure:
        log.info("going by namespaces, since the API does not tell the pods' priorities: %s", failure)
        return {}


def stop_pods() -> None:
    # The kubelet would start the containers again, and bootstrap the kubelet.
    for service in ("bootstrap", "kubelet"):
        try:
            services.stop(service)
        except Failure as failure:
            log.warning("warning: %s", failure)
    paths.BOOTSTRAPPED.unlink(missing_ok=True)
    containers = runtimes.of(own_release())
    if not services.is_started(containers.SERVICE) or not (running := containers.containers()):
        return
    kubelet = rendering.cluster_configuration() | (nodespec.running() or nodespec.Running()).in_force.kubelet
    for group in shutdown.plan(running, _specs(), kubelet):
        log.info("stopping %d pods, within %.0f s", len(group), max(pod.seconds for pod in group))
        _at_once(partial(_stop_pod, containers), group)
    log.info("the pods have stopped")
