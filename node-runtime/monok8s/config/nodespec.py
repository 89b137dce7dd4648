"""The node's settings: put in force at each boot, changed on trial, and kept so.

New settings are in memory alone until the node has proved well with them. So a power cut takes them back by itself.
"""

import fcntl
import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.config import localdns, poddns, rendering, vitals
from monok8s.config.rules import featuregates
from monok8s.config.rules.settings import History, Order, Repair, Settings, SettingsStatus, changes
from monok8s.system import servicelog
from monok8s.system.machine import Machine
from monok8s.upgrade.host import journal
from monok8s.upgrade.rules.journal import Stage

log = logging.getLogger(__name__)
STORED = paths.STATE / "settings.json"
HISTORY = paths.STATE / "settings-history.json"
RUNNING = paths.RUN / "settings.json"
LOCK = paths.RUN / "settings.lock"
LOOK_EVERY = 20
_RETRY_EVERY = 300
_KEPT_REPAIRS = 10
_CUT_SHORT = "their trial was cut short, by a power cut, a reboot or a kill"


class Running(Document, frozen=True, kw_only=True):
    """This boot's own record, which an edit of the stored file does not reach."""

    order: Order = Order()
    # Less than the order's if a part cannot be had, and others during a trial.
    in_force: Settings = Settings()
    fault: str = ""
    trying: bool = False


def running() -> Running | None:
    return files.load(RUNNING, Running)


def _stored() -> Order:
    return files.load(STORED, Order) or Order()


def _history() -> History:
    with suppress(Failure):
        return files.load(HISTORY, History) or History()
    return History()


def _hand_over(machine: Machine, state: Running) -> None:
    before = (running() or Running()).in_force
    files.save(RUNNING, state, 0o600)
    moved = before.credential_provider_dir != state.in_force.credential_provider_dir
    rendering.hand_over(machine, state.in_force, new_flags=moved)


def _with_known_gates(machine: Machine, settings: Settings) -> tuple[Settings, list[str]]:
    """An upgrade boots with the settings of the last minor, and this one's kubelet may have lost a gate."""
    gates = settings.kubelet.get("featureGates", {})
    if not (found := {fault.place[-1]: fault for fault in featuregates.faults(gates, machine.release.version)}):
        return settings, []
    kubelet = settings.kubelet | {"featureGates": {name: on for name, on in gates.items() if name not in found}}
    return replace(settings, kubelet=kubelet), [f"{f.path('kubelet')} {f.cause}; {f.fix}" for f in found.values()]


def _settle(machine: Machine, order: Order, *faults: str) -> None:
    """As much of the order as can be had, since a node is of more use without a part than without its kubelet."""
    settings, unknown = _with_known_gates(machine, order.settings)
    lacking = rendering.lacking_programs(settings)
    providers = tuple(provider for provider in settings.credential_providers if provider.name not in lacking)
    settings, faults = replace(settings, credential_providers=providers), (*faults, *unknown, *lacking.values())
    try:
        if settings.local_dns:
            rendering.start_local_dns(machine, settings.local_dns)
    except (Failure, OSError) as failure:
        settings, faults = replace(settings, local_dns=None), (*faults, str(failure))
    for fault in faults:
        log.warning("warning: a setting is not in force: %s", fault)
    _hand_over(machine, Running(order=order, in_force=settings, fault=". ".join(faults)))
    localdns.prune()


def bring_up(machine: Machine) -> None:
    """A step of `ctl init`, before the kubelet. No setting makes it fail, so none holds a trial or a rollback up."""
    with files.locked(LOCK):
        try:
            order, faults = (state.order if (state := running()) else _stored()), []
        except Failure as failure:
            order, faults = Order(), [f"{failure}; apply the settings again"]
        _settle(machine, order, *faults)


def _require_parts(machine: Machine, settings: Settings, programs: Path) -> str | None:
    """Returns the version of LocalDNS's CoreDNS."""
    if lacking := rendering.lacking_programs(settings):
        raise Failure(". ".join(lacking.values()))
    if not settings.local_dns:
        return None
    rendering.upstream(machine, settings.local_dns)
    return localdns.check(settings.local_dns, machine.release, programs)[1]


def _refuse(machine: Machine, settings: Settings) -> None:
    """All that can be told without touching the node."""
    if (hop := journal.read()) and hop.stage in (Stage.ARMED, Stage.TRIAL):
        raise Failure(f"the node is on its way to {hop.release}; apply the settings once it has arrived")
    if paths.KUBELET_CONF.exists() and not rendering.kubelet_is_started():
        raise Failure("the kubelet has not been started, so nothing can be tried; see `ctl status`")
    _require_parts(machine, settings, localdns.PROGRAMS)


def _try(machine: Machine, state: Running, settings: Settings) -> None:
    before = vitals.take(machine, state.in_force)._replace(kubelet=rendering.kubelet_is_started())
    if before.view and (count := len(before.view.running)) > settings.kubelet.get("maxPods", count):
        raise Failure(f"kubelet.maxPods is less than the {count} pods that run here; raise it, or move pods away")
    files.save(HISTORY, replace(_history(), taken_back=_CUT_SHORT))
    files.save(RUNNING, replace(state, trying=True), 0o600)
    launch = localdns.launched()
    try:
        if settings.local_dns:
            rendering.start_local_dns(machine, settings.local_dns)
            # Before any pod is given its address.
            vitals.require(machine, settings, before._replace(kubelet=False, view=None), None, steady=0, patience=20)
        mark = servicelog.mark("kubelet")
        _hand_over(machine, replace(state, in_force=settings, trying=True))
        vitals.require(machine, settings, before, mark, steady=vitals.STEADY if before.kubelet else 0)
    except (Failure, OSError, KeyboardInterrupt) as failure:
        cause = settings.masked(str(failure)) or "their trial was interrupted"
        files.save(HISTORY, replace(_history(), taken_back=cause))
        log.info("taking the settings back")
        if launch and not state.in_force.local_dns:
            # It is off, and still serves the pods from before.
            with suppress(Failure):
                rendering.start_local_dns(machine, launch.settings)
        _settle(machine, state.order)
        try:
            vitals.require(machine, (running() or state).in_force, before._replace(view=None), None, steady=0)
        except Failure as still:
            raise Failure(f"the settings were taken back, since {cause}. Even so, {still}") from None
        raise Failure(f"the settings were taken back, since {cause}; correct them") from None


def apply(machine: Machine, settings: Settings, stamp: int | None = None) -> None:
    """Raises if the node has kept the settings that it had."""
    with files.locked(LOCK):
        if not (state := running()):
            raise Failure("`ctl init` has not come as far as the settings; see `ctl status`")
        order = Order(settings=settings, stamp=state.order.stamp if stamp is None else stamp)
        if state.trying or settings != state.in_force:
            _refuse(machine, settings)
            for line in changes(state.in_force.public, settings.public):
                log.info("trying %s", line)
            _try(machine, state, settings)
        files.save(STORED, order, 0o600)
        files.save(HISTORY, replace(_history(), taken_back=""))
        files.save(RUNNING, Running(order=order, in_force=settings), 0o600)
        localdns.prune()
        if settings.local_dns != state.in_force.local_dns and rendering.kubelet_is_started():
            try:
                poddns.follow(machine, rendering.RESOLV_CONF.read_text())
            except (Failure, OSError) as failure:
                log.warning("warning: running pods keep the node's earlier name servers: %s", failure)
        log.info("the settings are in force")


@contextmanager
def _if_free() -> Iterator[bool]:
    """Waits out a look for drift, but no trial."""
    with LOCK.open("a") as lock:
        for _ in range(10):
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.1)
            else:
                yield True
                return
        yield False


def _stored_differs(state: Running) -> bool:
    try:
        return _stored() != state.order
    except Failure:
        # One that could not be read at the boot either is kept for its owner to look at.
        return state.order != Order()


def _drift(machine: Machine, state: Running) -> list[str]:
    stored = [f"{STORED} was changed"] if _stored_differs(state) else []
    try:
        return [*stored, *rendering.drift(machine, state.in_force)]
    except Failure as failure:
        return [*stored, str(failure)]


def status(machine: Machine) -> SettingsStatus:
    if not RUNNING.exists():
        # Early in a boot.
        with suppress(Failure):
            order = _stored()
            return SettingsStatus(
                digest=order.settings.digest, stamp=order.stamp, given=order.settings.public, history=_history()
            )
        return SettingsStatus()
    with _if_free() as free:
        state = running() or Running()
        settled = free and not state.trying and paths.BOOTSTRAPPED.exists()
        return SettingsStatus(
            digest=state.order.settings.digest,
            stamp=state.order.stamp,
            given=state.order.settings.public,
            trying=state.trying,
            fault=state.fault,
            drift=tuple(_drift(machine, state)) if settled else (),
            history=_history(),
        )


def tend(machine: Machine, *, retry: bool = False) -> None:
    """Puts drift right, and ends a trial whose process has died. It writes nothing where all is well."""
    with files.locked(LOCK):
        if not (state := running()):
            return
        if state.trying:
            log.warning("taking settings back, since %s", _CUT_SHORT)
            _settle(machine, state.order)
        elif paths.HOLD.exists() or not paths.BOOTSTRAPPED.exists():
            return
        elif found := _drift(machine, state):
            log.warning("putting drift right: %s", "; ".join(found))
            if _stored_differs(state):
                files.save(STORED, state.order, 0o600)
            _settle(machine, state.order)
            now, left = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"), _drift(machine, running() or state)
            repairs = (*_history().repairs, *(Repair(time=now, what=what) for what in found if what not in left))
            files.save(HISTORY, replace(_history(), repairs=repairs[-_KEPT_REPAIRS:]))
        elif retry and state.in_force != state.order.settings:
            _settle(machine, state.order)


def watch() -> NoReturn:
    """For the supervisor, once it has nothing else to do."""
    said, retried = "", time.monotonic()
    with suppress(Failure, OSError):
        # A join may have brought another address of the cluster's DNS, or reservations. That is no drift.
        if (state := running()) and (state.in_force.local_dns or rendering.drift(Machine.this(), state.in_force)):
            bring_up(Machine.this())
    while True:
        time.sleep(LOOK_EVERY)
        if retry := time.monotonic() - retried > _RETRY_EVERY:
            retried = time.monotonic()
        try:
            tend(Machine.this(), retry=retry)
            said = ""
        except (Failure, OSError) as failure:
            if str(failure) != said:
                log.warning("warning: cannot look after the settings: %s", failure)
            said = str(failure)


def preflight(machine: Machine) -> str | None:
    """A check of `ctl preflight`: the providers' programs, and LocalDNS's upstreams, NOTRACK, source and plugins."""
    settings = _stored().settings
    with tempfile.TemporaryDirectory() as scratch:
        version = _require_parts(machine, settings, Path(scratch))
    seen = [provider.name for provider in settings.credential_providers]
    return ", ".join([*seen, *([f"CoreDNS {version} with its plugins, NOTRACK"] if version else [])]) or None


def reset() -> None:
    """For `ctl reset`: the settings with their secrets, and all that was made from them."""
    with files.locked(LOCK):
        for file in (RUNNING, STORED, HISTORY):
            file.unlink(missing_ok=True)
        rendering.remove()
