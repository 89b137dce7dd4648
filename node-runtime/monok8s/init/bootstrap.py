"""`ctl init`: the steps from a booted slot to a working node. Each can be run again."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from monok8s.addons import registry as addons
from monok8s.base import errors, files, paths
from monok8s.base.errors import Failure
from monok8s.base.retry import wait
from monok8s.boot import growth
from monok8s.cluster import apiserver, join, kubeadm, objects, pod_network, renewal, virtualip
from monok8s.cluster.node import describe
from monok8s.config import nodespec
from monok8s.config.sections import console, resolver
from monok8s.hardware import board as boards
from monok8s.hardware import leds
from monok8s.init import repair
from monok8s.kube import kubectl
from monok8s.model.initreport import InitPhase, InitReport
from monok8s.networkpolicy import host as networkpolicy
from monok8s.release import repository
from monok8s.runtime import runtimes
from monok8s.system import kernel, pause, storage
from monok8s.system.machine import Machine
from monok8s.system.network import require_local_address, set_address, set_hostname
from monok8s.upgrade.host import migrations, trial

log = logging.getLogger(__name__)


def _look_after_board(machine: Machine) -> None:
    boards.begin(machine.release.board)
    storage.prepare(machine.release.board)
    if machine.release.board.is_generic:
        with errors.tolerating("grow the data partition"):
            growth.grow_data()
    with errors.tolerating("set the console's password"):
        console.set_password(machine)


def _set_up_forwarding(machine: Machine) -> None:
    networkpolicy.close_at_boot(machine.config)
    # Before the sysctls, since a change of ip_forward resets others.
    pod_network.forward(machine)
    with errors.tolerating("set the sysctls"):
        kernel.set_sysctls(machine.release.board)


def _start_runtime(machine: Machine) -> None:
    try:
        runtimes.of(machine.release).start()
    except Failure as failure:
        raise Failure(
            f"{failure}. Read the runtime's log in {paths.LOGS}. If its store is damaged, remove /var/lib/containerd "
            "(for CRI-O, /var/lib/containers) and reboot: the release's images are loaded again"
        ) from None


def _load_images(machine: Machine) -> None:
    runtime = runtimes.of(machine.release)
    runtimes.load(runtime, machine.release, Path("/"))
    runtime.tag(list(machine.release.images.values()))
    runtime.tag(addons.images(machine.config, machine.release))


def _check_images(machine: Machine) -> None:
    wanted = [image.name for image in machine.release.images.values()]
    if not machine.config.skip_image_check and (missing := runtimes.of(machine.release).missing(wanted)):
        raise Failure(f"the runtime lacks {', '.join(missing)}; run the step images, or set MKS_SKIP_IMAGE_CHECK")


def _reach_cluster(machine: Machine) -> None:
    wait(lambda: None if kubectl.own_node(machine) else "the Node", kubectl.API_TIMEOUT, quiet=True)


STEPS: dict[str, Callable[[Machine], None]] = {
    "hold-agent": lambda _: paths.CONTROL_GATE.touch(),
    "board": _look_after_board,
    "ports": lambda machine: boards.name_ports(machine.release.board),
    "hostname": set_hostname,
    "address": set_address,
    "resolver": resolver.set_resolver,
    "time-sync": boards.sync_time,
    "forwarding": _set_up_forwarding,
    "recover": trial.recover,
    "listed": join.require_not_retired,
    "migrations": migrations.run,
    "settings": nodespec.bring_up,
    "depot": lambda _: repository.serve(),
    "runtime": _start_runtime,
    "images": _load_images,
    "image-check": _check_images,
    "node-ip": require_local_address,
    "clock": renewal.await_clock,
    "certificates": renewal.at_boot,
    "virtual-ip": virtualip.start,
    "cluster": join.form_or_join,
    "control-plane": trial.start_new_control_plane,
    "kubelet": apiserver.start_kubelet,
    "gate": trial.gate,
    "commit": trial.commit,
    "reach-cluster": _reach_cluster,
    "pod-network": pod_network.set_up_pod_network,
    **{addon.name: addon.on_boot for addon in addons.ALL if addon.on_boot},
    "upgrade": kubeadm.finish_upgrade,
    "node": lambda machine: wait(lambda: describe(machine, addons.node_labels(machine.release)), 60),
    "close-hop": trial.close,
    "objects": objects.apply,
    "release-agent": lambda _: paths.CONTROL_GATE.unlink(missing_ok=True),
}


def number(step: str) -> int:
    return list(STEPS).index(step) + 1


def _report(machine: Machine, phase: InitPhase, applied: Sequence[str], failure: str = "") -> None:
    config = machine.config.without_secrets()
    files.save(paths.INIT_REPORT, InitReport(phase=phase, applied_steps=tuple(applied), failure=failure, config=config))


def _step(machine: Machine, name: str) -> None:
    log.info("step %d (%s)", number(name), name)
    trial.note_step(machine, name)
    pause.before(name)
    try:
        STEPS[name](machine)
    except join.NotEnrolled as waiting:
        raise join.NotEnrolled(f"step {number(name)} ({name}): {waiting}") from None
    # A file of another program's may be damaged in any way, and status must still say where the boot stopped.
    except Exception as cause:
        log.debug("the step's traceback", exc_info=True)
        # A parser's later lines quote the file, which may hold a key.
        said = str(cause) if isinstance(cause, Failure | OSError) else f"{type(cause).__name__}: {cause}".split("\n")[0]
        failure = Failure(f"step {number(name)} ({name}): {said}")
        trial.note_failure(machine, failure)
        raise failure from None


def _all_steps(machine: Machine) -> None:
    applied: list[str] = []
    try:
        for name in STEPS:
            _report(machine, InitPhase.RUNNING, applied)
            _step(machine, name)
            applied.append(name)
    except join.NotEnrolled:
        _report(machine, InitPhase.WAITING, applied)
        raise
    except Failure as failure:
        _report(machine, InitPhase.FAILED, applied, str(failure))
        leds.show(machine.release.board.hardware, "failed")
        raise
    _report(machine, InitPhase.SUCCEEDED, applied)


def run(machine: Machine, chosen: Sequence[str] = ()) -> None:
    """Runs the steps. Only a run of all of them changes what the node says of its bootstrap."""
    with files.locked(paths.BOOTSTRAP_LOCK):
        if paths.BOOTSTRAPPED.exists():
            # A working node stays as it is. A boot goes on to its network, so that someone can log in to correct it.
            try:
                join.action(machine)
            except Failure as cause:
                raise Failure(f"step {number('cluster')} (cluster): {cause}") from None
        if 0 < len(chosen) < len(STEPS):
            trial.refuse_selection(chosen)
            for name in chosen:
                _step(machine, name)
            return
        paths.BOOTSTRAPPED.unlink(missing_ok=True)
        _all_steps(machine)
        # What the steps have just written gets its copy.
        repair.run()
        boards.finish(machine.release.board)
        paths.BOOTSTRAPPED.touch()
        paths.LAST_FAILURE.unlink(missing_ok=True)
        log.info("bootstrap has finished")
