"""`ctl init`: the steps from a booted slot to a working node. Each can be run again."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from monok8s.host import (
    apistart,
    care,
    cilium,
    console,
    depot,
    files,
    forming,
    kernel,
    kubeadm,
    kubectl,
    leds,
    migrations,
    network,
    objects,
    paths,
    pause,
    renewal,
    repair,
    runtime,
    settings,
    trial,
    virtualip,
    vpp,
)
from monok8s.host.machine import Machine
from monok8s.host.waiting import wait
from monok8s.model import documents, names
from monok8s.model.errors import Failure
from monok8s.model.initreport import InitPhase, InitReport
from monok8s.model.kubeadm import node_labels

log = logging.getLogger(__name__)


def _look_after_board(machine: Machine) -> None:
    care.begin(machine.release.board)
    with care.tolerating("set the console's password"):
        console.set_password(machine)


def _set_up_forwarding(machine: Machine) -> None:
    # Before the sysctls, since a change of ip_forward resets others.
    network.forward(machine)
    with care.tolerating("set the sysctls"):
        kernel.set_sysctls(machine.release.board)


def _start_runtime(machine: Machine) -> None:
    try:
        runtime.of(machine.release).start()
    except Failure as failure:
        raise Failure(
            f"{failure}. Read the runtime's log in {paths.LOGS}. If its store is damaged, remove /var/lib/containerd "
            "(for CRI-O, /var/lib/containers) and reboot: the release's images are loaded again"
        ) from None


def _load_images(machine: Machine) -> None:
    runtime.of(machine.release).load(machine.release, Path("/"))
    runtime.of(machine.release).tag(list(machine.release.images.values()))
    cilium.tag_images(machine)
    vpp.tag_image(machine)


def _check_images(machine: Machine) -> None:
    wanted = [image.name for image in machine.release.images.values()]
    if not machine.config.skip_image_check and (missing := runtime.of(machine.release).missing(wanted)):
        raise Failure(f"the runtime lacks {', '.join(missing)}; run the step images, or set MKS_SKIP_IMAGE_CHECK")


def _reach_cluster(machine: Machine) -> None:
    wait(lambda: None if kubectl.own_node(machine) else "the Node", kubectl.API_PATIENCE, quiet=True)


def describe_node(machine: Machine) -> None:
    notes = {
        names.RELEASE_ANNOTATION: machine.release.id,
        names.AUTHENTICATES_ANNOTATION: machine.release.id,
        names.SLOT_ANNOTATION: machine.slot,
        names.INPUTS_ANNOTATION: documents.encode(machine.release.inputs).decode(),
    }
    patch = documents.encode(
        {"metadata": {"labels": node_labels(machine.config, machine.release), "annotations": notes}}
    )
    kubectl.as_node("patch", "node", machine.config.name, "--type=merge", f"--patch={patch.decode()}")


STEPS: dict[str, Callable[[Machine], None]] = {
    "hold-agent": lambda _: paths.CONTROL_GATE.touch(),
    "board": _look_after_board,
    "ports": lambda machine: care.name_ports(machine.release.board),
    "hostname": network.set_hostname,
    "address": network.set_address,
    "resolver": network.set_resolver,
    "time-sync": care.sync_time,
    "forwarding": _set_up_forwarding,
    "recover": trial.recover,
    "listed": forming.require_listed,
    "migrations": migrations.run,
    "settings": settings.bring_up,
    "depot": lambda _: depot.serve(),
    "runtime": _start_runtime,
    "images": _load_images,
    "image-check": _check_images,
    "node-ip": network.require_local_address,
    "clock": renewal.await_clock,
    "certificates": renewal.at_boot,
    "virtual-ip": virtualip.start,
    "cluster": forming.form_or_join,
    "control-plane": trial.start_new_control_plane,
    "kubelet": apistart.start_kubelet,
    "gate": trial.gate,
    "commit": trial.commit,
    "reach-cluster": _reach_cluster,
    "pod-network": network.set_up_pod_network,
    "cilium": cilium.install,
    "upgrade": kubeadm.finish_upgrade,
    "node": lambda machine: wait(lambda: describe_node(machine), 60),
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
    except forming.Uninvited as waiting:
        raise forming.Uninvited(f"step {number(name)} ({name}): {waiting}") from None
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
    except forming.Uninvited:
        _report(machine, InitPhase.WAITING, applied)
        raise
    except Failure as failure:
        _report(machine, InitPhase.FAILED, applied, str(failure))
        leds.show(machine.release.board.hardware, "failed")
        raise
    _report(machine, InitPhase.SUCCEEDED, applied)


def run(machine: Machine, chosen: Sequence[str] = ()) -> None:
    """Only a run of all the steps changes what the node says of its bootstrap."""
    with files.locked(paths.BOOTSTRAP_LOCK):
        if paths.BOOTSTRAPPED.exists():
            # A working node stays as it is. A boot goes on to its network, so that someone can log in to correct it.
            try:
                forming.action(machine)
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
        care.finish(machine.release.board)
        paths.BOOTSTRAPPED.touch()
        paths.LAST_FAILURE.unlink(missing_ok=True)
        log.info("bootstrap has finished")
