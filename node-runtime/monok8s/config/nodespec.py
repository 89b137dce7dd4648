"""The node's spec: put in force at each boot, changed on trial, and kept free of drift.

New values are in memory alone until the node has passed their trial. So a power cut rolls them back by itself.
"""

import fcntl
import logging
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from monok8s.base import documents, errors, files, paths
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.config import confirmation, rendering, vitals
from monok8s.config.rules.changes import management_of, profile_of, with_management, with_profile
from monok8s.config.rules.settings import History, Order, Repair, Settings, SettingsStatus
from monok8s.config.rules.spec import NodeSpec, Update
from monok8s.config.rules.vitals import Watch
from monok8s.config.section import Section
from monok8s.config.sections import SECTIONS, describe, kubelet, localdns
from monok8s.etcd.rules.backups import Schedule
from monok8s.model import clusterenv
from monok8s.model.nodeconfig import NodeConfig
from monok8s.system import servicelog
from monok8s.system.machine import Machine, change_cluster_env, own_config
from monok8s.upgrade.host import journal
from monok8s.upgrade.rules.journal import Stage

log = logging.getLogger(__name__)
STORED = paths.STATE / "settings.json"
HISTORY = paths.STATE / "settings-history.json"
RUNNING = paths.RUN / "settings.json"
STAND_IN = paths.RUN / "stand-in-config.json"
LOCK = paths.RUN / "settings.lock"
CHECK_EVERY = 20
_RETRY_EVERY = 300
_KEPT_REPAIRS = 10
_CUT_SHORT = "their trial was cut short, by a power cut, a reboot or a kill"


class Running(Document, frozen=True, kw_only=True):
    """This boot's own record, which an edit of settings.json does not reach."""

    order: Order = Order()
    # Less than the order's if a part cannot be had, and others during a trial.
    in_force: Settings = Settings()
    # Why a section is not in force, by its name.
    faults: dict[str, str] = {}
    # Why settings.json could not be read.
    unreadable: str = ""
    trying: bool = False


def running() -> Running | None:
    return files.load(RUNNING, Running)


def _stored() -> Order:
    return files.load(STORED, Order) or Order()


def _history() -> History:
    with suppress(Failure):
        return files.load(HISTORY, History) or History()
    return History()


def stand_in(config: NodeConfig | None) -> None:
    """Has a configuration that `ctl init` was given count as cluster.env, until that is saved or the node boots."""
    STAND_IN.unlink(missing_ok=True)
    if config:
        files.write(STAND_IN, documents.encode(replace(config, bootstrap_token="", control_plane_cert_key="")), 0o600)


def _reread(machine: Machine) -> Machine:
    """Reads the configuration again, since a trial may have changed it while the lock was awaited."""
    stands_in = STAND_IN.exists() and STAND_IN.stat().st_mtime_ns >= paths.CLUSTER_ENV.stat().st_mtime_ns
    return machine._replace(config=(stands_in and files.load(STAND_IN, NodeConfig)) or own_config())


def _spec(machine: Machine, settings: Settings) -> NodeSpec:
    config = machine.config
    spec = NodeSpec(settings=settings, profile=profile_of(config, (), Schedule()), management=management_of(config))
    for section in SECTIONS:
        # A damaged file is for `ctl repair` to report.
        with suppress(Failure, OSError):
            spec = section.load(spec)
    return spec


def _settle(machine: Machine, state: Running, confirmed: Collection[Section] = ()) -> Running:
    """Puts as much of the stored spec in force as can be had, since a node is of more use without a part than down."""
    spec, faults = _spec(machine, state.order.settings), {}
    before = replace(spec, settings=(running() or state).in_force)
    for section in SECTIONS:
        spec, faults[section.name] = section.usable(machine, spec)
    # The kubelet reads its flags from this as it starts.
    files.save(RUNNING, state := replace(state, in_force=spec.settings), 0o600)
    for section in SECTIONS:
        try:
            section.apply(machine, spec, before)
            if section in confirmed:
                section.confirm(machine, spec, before)
        except (Failure, OSError) as failure:
            faults[section.name].append(str(failure))
    state = replace(state, faults={name: ". ".join(found) for name, found in faults.items() if found}, trying=False)
    for fault in filter(None, (state.unreadable, *state.faults.values())):
        log.warning("warning: a setting is not in force: %s", fault)
    files.save(RUNNING, state, 0o600)
    return state


def bring_up(machine: Machine) -> None:
    """A step of `ctl init`, before the kubelet. No setting makes it fail, so none holds an upgrade or a rollback up."""
    with files.locked(LOCK):
        try:
            state = running() or Running(order=_stored())
        except Failure as failure:
            state = Running(unreadable=f"{failure}; apply the settings again")
        _settle(machine, state)


def _refuse(watch: Watch) -> None:
    if watch and (upgrade := journal.read()) and upgrade.stage in (Stage.ARMED, Stage.TRIAL):
        raise Failure(f"the node is being upgraded to {upgrade.release}; apply the settings once that has ended")
    if Watch.KUBELET in watch and paths.KUBELET_CONF.exists() and not rendering.kubelet_is_started():
        raise Failure("the kubelet has not been started, so nothing can be tried; see `ctl status`")


@contextmanager
def undisturbed() -> Iterator[None]:
    """For a change under /etc/kubernetes that no rollback may undo, whether of an upgrade or of settings."""
    with files.locked(paths.UPGRADE_LOCK), files.locked(LOCK):
        if (upgrade := journal.read()) and upgrade.is_open:
            raise Failure(f"the node is being upgraded to {upgrade.release}; run this again once that has ended")
        if paths.SETTINGS_UNDO.exists():
            raise Failure("the node is rolling its settings back; run this again once that has ended")
        yield


def _configured(machine: Machine, spec: NodeSpec) -> Machine:
    return machine._replace(config=with_management(with_profile(machine.config, spec.profile), spec.management))


def _try(machine: Machine, state: Running, before: NodeSpec, spec: NodeSpec, watched: dict[Section, Watch]) -> None:
    """Applies each section in turn, and waits for what it can break. Rolls all back if that fails."""
    new, watch = _configured(machine, spec), Watch.NOTHING
    for own in watched.values():
        watch |= own
    _refuse(watch)
    healthy = vitals.baseline(machine, before.settings, watch)
    for line in describe(before.public, spec.public):
        log.info("trying %s", line)
    files.save(HISTORY, replace(_history(), taken_back=_CUT_SHORT))
    files.save(RUNNING, replace(state, in_force=spec.settings, trying=True), 0o600)
    try:
        for section, own in watched.items():
            mark, needed = servicelog.mark("kubelet"), healthy.only(own)
            section.apply(new, spec, before)
            if Watch.WORKSTATION in own:
                confirmation.require()
            if needed.working:
                vitals.require(new, spec.settings, needed, mark, vitals.STEADY if needed.kubelet else 0)
        for section in watched:
            section.confirm(new, spec, before)
    except (Failure, OSError, KeyboardInterrupt) as failure:
        cause = spec.settings.masked(str(failure)) or "their trial was interrupted"
        files.save(HISTORY, replace(_history(), taken_back=cause))
        log.info("rolling the settings back")
        state = _settle(machine, replace(state, trying=True), watched)
        try:
            vitals.require(machine, state.in_force, healthy._replace(view=None))
        except Failure as still:
            raise Failure(f"the settings were rolled back, since {cause}. Even so, {still}") from None
        raise Failure(f"the settings were rolled back, since {cause}; correct them") from None


def apply(machine: Machine, update: Update) -> None:
    """Tries the update, and stores it. Raises if the node has kept the spec that it had."""
    with files.locked(LOCK):
        machine, state = _reread(machine), running()
        if state and state.trying:
            state = _settle(machine, state, SECTIONS)
        before = _spec(machine, state.in_force if state else Settings())
        spec = update.over(before)
        given = [section for section in SECTIONS if section.name.partition(".")[0] in update.keys]
        faulty = [section for section in given if state and section.name in state.faults]
        changed = [section for section in SECTIONS if section.differs(before, spec) or section in faulty]
        if not state and any(section.has_trial for section in given):
            raise Failure("`ctl init` has not come as far as the settings; see `ctl status`")
        for section in SECTIONS:
            if section in changed or (section in given and not section.has_trial):
                section.check(_configured(machine, spec), spec)
        watched = {section: section.watches(before, spec) for section in changed if section.has_trial}
        if state and watched:
            _try(machine, state, before, spec, watched)
        for section in given:
            section.store(machine, spec)
        if update.profile:
            stored = own_config()
            change_cluster_env(clusterenv.differences(stored, with_profile(stored, spec.profile)))
        if state and (update.settings or watched):
            _commit(state, update, spec, given)


def _commit(state: Running, update: Update, spec: NodeSpec, given: list[Section]) -> None:
    if update.settings:
        order = Order(settings=update.settings, stamp=state.order.stamp if update.stamp is None else update.stamp)
        files.save(STORED, order, 0o600)
        state = replace(state, order=order, unreadable="")
    faults = {name: fault for name, fault in state.faults.items() if name not in {section.name for section in given}}
    files.save(HISTORY, replace(_history(), taken_back=""))
    files.save(RUNNING, replace(state, in_force=spec.settings, faults=faults), 0o600)
    log.info("the settings are in force")


@contextmanager
def _if_free() -> Iterator[bool]:
    """Waits for a drift check to end, but not for a trial."""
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
        return not state.unreadable


def _drift(machine: Machine, state: Running) -> dict[str, Section | None]:
    """Each difference between the stored spec and what is in force, with its section."""
    found: dict[str, Section | None] = {f"{STORED} was changed": None} if _stored_differs(state) else {}
    spec = _spec(machine, state.in_force)
    for section in SECTIONS:
        try:
            found |= dict.fromkeys(filter(None, section.drift(machine, spec)), section)
        except (Failure, OSError) as failure:
            found[str(failure)] = section
    return found


def _status(machine: Machine, state: Running, drift: Collection[str] = ()) -> SettingsStatus:
    return SettingsStatus(
        digest=state.order.settings.digest,
        stamp=state.order.stamp,
        given=state.order.settings.public,
        spec=_spec(machine, state.order.settings).public,
        trying=state.trying,
        fault=". ".join(filter(None, (state.unreadable, *state.faults.values()))),
        drift=tuple(drift),
        history=_history(),
    )


def status(machine: Machine) -> SettingsStatus:
    if not RUNNING.exists():
        # Early in a boot.
        with suppress(Failure):
            return _status(machine, Running(order=_stored()))
        return SettingsStatus()
    with _if_free() as free:
        machine, state = _reread(machine), running() or Running()
        settled = free and not state.trying and paths.BOOTSTRAPPED.exists()
        return _status(machine, state, _drift(machine, state) if settled else ())


def tend(machine: Machine, *, retry: bool = False) -> None:
    """Repairs drift, and ends a trial whose process has died. It writes nothing where all is well."""
    with files.locked(LOCK):
        if not (state := running()):
            return
        machine = _reread(machine)
        if state.trying:
            log.warning("rolling settings back, since %s", _CUT_SHORT)
            _settle(machine, state, SECTIONS)
        elif paths.HOLD.exists() or not paths.BOOTSTRAPPED.exists():
            return
        elif found := _drift(machine, state):
            log.warning("repairing drift: %s", "; ".join(found))
            if _stored_differs(state):
                files.save(STORED, state.order, 0o600)
            left = _drift(machine, _settle(machine, state, list(filter(None, found.values()))))
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            repairs = (*_history().repairs, *(Repair(time=now, what=what) for what in found if what not in left))
            files.save(HISTORY, replace(_history(), repairs=repairs[-_KEPT_REPAIRS:]))
        elif retry and state.faults:
            _settle(machine, state)


def watch(configured: Callable[[], Machine]) -> NoReturn:
    """Tends the spec for the rest of the boot. `configured` raises while cluster.env is damaged."""
    said, retried = "", time.monotonic()
    # The Node can be reached now, and a join may have brought another cluster DNS or reservations. That is no drift.
    with errors.tolerating("apply the settings"), files.locked(LOCK):
        if state := running():
            _settle(_reread(configured()), state)
    while True:
        time.sleep(CHECK_EVERY)
        if retry := time.monotonic() - retried > _RETRY_EVERY:
            retried = time.monotonic()
        try:
            tend(configured(), retry=retry)
            said = ""
        except (Failure, OSError) as failure:
            if str(failure) != said:
                log.warning("warning: cannot check the settings for drift: %s", failure)
            said = str(failure)


def preflight(machine: Machine) -> str | None:
    """A check of `ctl preflight`: the providers' programs, and LocalDNS's upstreams, NOTRACK, source and plugins."""
    settings = _stored().settings
    kubelet.require_programs(settings)
    seen = [provider.name for provider in settings.credential_providers]
    if settings.local_dns:
        with tempfile.TemporaryDirectory() as scratch:
            version = localdns.examine(machine, settings.local_dns, Path(scratch))
        seen.append(f"CoreDNS {version} with its plugins, NOTRACK")
    return ", ".join(seen) or None


def reset(machine: Machine) -> None:
    """Removes the settings with their secrets, and all that was made from them."""
    with files.locked(LOCK):
        for file in (RUNNING, STORED, HISTORY, STAND_IN):
            file.unlink(missing_ok=True)
        for section in SECTIONS:
            section.remove(machine)
