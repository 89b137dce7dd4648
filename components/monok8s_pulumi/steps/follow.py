"""Watches a rollout to its end. The rollout goes on without it."""

import logging
import re
import time
from http import HTTPStatus
from typing import NamedTuple

from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.kube.api import Api, ApiFailure
from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s.model.policy import duration
from monok8s.model.resources import Phase, Progress, Step, Upgrade, UpgradePhase, UpgradeSpec
from monok8s.model.versions import ReleaseId
from monok8s.upgrade.rules import selection
from monok8s_pulumi.kube import access
from monok8s_pulumi.steps import health
from monok8s_pulumi.steps.external import external_name
from monok8s_pulumi.steps.requests import Followed, FollowRequest

log = logging.getLogger(__name__)
# Pulumi runs a step again only if its request has changed, so the program puts this count into it.
UNFINISHED = f"{names.GROUP}/unfinished-follows"
_LEASE_TIME = 30
# An API server that is starting refuses even an administrator, until it has read the roles and the CRDs.
_START_TIME = 30


class Sighting(NamedTuple):
    upgrade: Upgrade
    nodes: list[Node]
    progress: dict[str, Progress]

    @property
    def phase(self) -> str:
        """Empty until the controller has seen the latest change, or a retry."""
        specs = [
            self.progress[name].spec for name in selection.chosen(self.upgrade.spec, self.nodes) & set(self.progress)
        ]
        halted = [spec for spec in specs if spec.step == Step.HALT]
        # The controller lifts a halt before it writes the status that says so.
        retried = not halted or any(spec.retry_nonce != spec.attempt_nonce for spec in halted)
        stale = retried and self.upgrade.status.reason == "HopFailed"
        return self.upgrade.status.phase if self.upgrade.observed and not stale else ""

    def lines(self, release: ReleaseId) -> dict[str, str]:
        lines = {"rollout": self.upgrade.status.message if self.phase else "waiting for the controller"}
        for name, each in sorted(self.progress.items()):
            # What an earlier rollout left is no news.
            if each.phase not in ("", Phase.IDLE) and (each.in_flight or each.spec.target == str(release)):
                detail = f" ({each.status.message})" if each.status.message else ""
                lines[name] = f"{each.phase} {each.status.current_to}{detail}"
        return lines

    def behind(self, release: ReleaseId) -> list[str]:
        """Judged from the Nodes themselves, and not from what the controller says of them."""
        spec = self.upgrade.spec
        selected = selection.chosen(spec, self.nodes) - selection.skipped(spec, self.nodes)
        late = [node for node in self.nodes if not node.runs(release) or not node.ready or node.cordoned_by_us]
        return [node.name for node in late if node.name in selected] if selected else ["every node"]

    @property
    def common_release(self) -> str:
        releases = {str(node.release) for node in self.nodes if node.managed and node.release}
        return releases.pop() if len(releases) == 1 else ""


class _Timing:
    """How long each node's upgrade has taken, as far as it was watched."""

    def __init__(self) -> None:
        self._began, self._spans = time.monotonic(), dict[str, tuple[float, float]]()

    def note(self, sighting: Sighting) -> None:
        now = time.monotonic()
        for name in (name for name, each in sighting.progress.items() if each.in_flight):
            self._spans[name] = (self._spans.get(name, (now, now))[0], now)

    def summary(self, sighting: Sighting, release: ReleaseId) -> str:
        arrived = {node.name for node in sighting.nodes if node.runs(release)}
        each = [f"{name} took {_spoken(end - start)}" for name, (start, end) in self._spans.items() if name in arrived]
        total = _spoken(time.monotonic() - self._began)
        return f"Upgraded to {release} in {total}: {', '.join(each)}." if each else ""


def _spoken(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _brief(line: str) -> str:
    """Leaves out the steps of a boot, and the release before a percentage: a terminal shows only a line's start."""
    return re.sub(r" \S+ \((\d+%, .*)\)$", r" \1", re.sub(r" \(in step [a-z-]+\)$", "", line))


def _look(api: Api, name: str) -> Sighting:
    if not (upgrade := api.upgrade(name)):
        raise Failure(f"the OSUpgrade {name} has been deleted; run `pulumi up --refresh` to make it again")
    nodes, progress = api.nodes(), api.all_progress()
    owner = selection.selected_external_stack(upgrade.spec, nodes)
    others = {node.name for node in nodes if node.external_stack != owner}
    own = {node: each for node, each in progress.items() if node not in others}
    return Sighting(upgrade, [node for node in nodes if node.name not in others], own)


def _silence_limit(spec: UpgradeSpec, *, at_work: bool) -> float:
    """Seconds without news. A controller that is at work gives up first, and knows more of why."""
    limits = [spec.timeouts.stage, spec.timeouts.reboot, spec.timeouts.drain]
    limits += [check.timeout for check in spec.health_checks]
    longest = max(map(duration, limits if at_work else ["0s"]))
    return (longest + duration(spec.timeouts.silence)).total_seconds() + _LEASE_TIME


def _not_there(sighting: Sighting | None, release: ReleaseId) -> str:
    behind = sighting.behind(release) if sighting else []
    return f"Not Ready on {release}: {', '.join(behind)}. " if behind else ""


def last_logs(progress: dict[str, Progress]) -> list[str]:
    """One paragraph for each halted node that has left any."""
    return [
        "\n  ".join([f"The last lines of the log on {name}:", *each.status.last_log])
        for name, each in sorted(progress.items())
        if each.spec.step == Step.HALT and each.status.last_log
    ]


def _stopped(sighting: Sighting, release: ReleaseId) -> Failure:
    status = sighting.upgrade.status
    lines = [f"the rollout has stopped: {status.message}"]
    advice = "It goes on by itself once that is fixed, and `pulumi up` follows it again"
    if status.reason == "HopFailed":
        advice = "Change the release, or fix the cause and run `monok8s retry`; then run `pulumi up`"
        lines += last_logs(sighting.progress)
    elif status.reason == "Superseded":
        advice = "Delete that one to give the nodes back to the stack"
    return Failure("\n".join([*lines, _not_there(sighting, release) + advice]))


def _outcome(api: Api, sighting: Sighting, request: FollowRequest) -> Followed | None:
    release = ReleaseId.parse(request.release)
    upgrade, phase, behind = sighting.upgrade, sighting.phase, sighting.behind(release)
    if phase in (UpgradePhase.FAILED, UpgradePhase.STALLED) or (
        phase and behind and upgrade.status.reason == "Superseded"
    ):
        raise _stopped(sighting, release)
    if phase != UpgradePhase.HELD and (phase != UpgradePhase.SUCCEEDED or behind):
        return None
    done = phase == UpgradePhase.SUCCEEDED and sighting.common_release == str(release)
    again = phase == UpgradePhase.HELD or (not done and bool(selection.skipped(upgrade.spec, sighting.nodes)))
    if (count := max(_count(upgrade), request.unfinished_follows) + again) != _count(upgrade):
        api.annotate_upgrade(upgrade.name, UNFINISHED, str(count))
    notice = "" if done else f"{upgrade.status.message}. {_not_there(sighting, release)}".strip()
    return Followed(release=sighting.common_release, notice=notice)


def _count(upgrade: Upgrade) -> int:
    count = upgrade.metadata.annotations.get(UNFINISHED, "")
    return int(count) if count.isdecimal() else 0


def unfinished_follows(upgrade: Upgrade | None, release: str, *, nodes_behind: bool) -> int:
    """One more if a node has lost the release since the rollout was complete."""
    if not upgrade:
        return 0
    return _count(upgrade) + (nodes_behind and upgrade.completed and upgrade.spec.desired_version == release)


def _deleted_crds(api: Api, request: FollowRequest) -> str:
    try:
        return health.deleted_crds(api, external=request.upgrade.startswith(external_name("")))
    except ApiFailure:
        return ""


def follow(request: FollowRequest) -> Followed:
    api, release = access.connect(request.kubeconfig), ReleaseId.parse(request.release)
    shown: dict[str, str] = {}
    seen: set[tuple[str, str]] = set()
    sighting: Sighting | None = None
    last_change = settled_at = time.monotonic()
    accepted, timing = False, _Timing()
    while True:
        at_work = True
        try:
            sighting = _look(api, request.upgrade)
            lines, accepted, settled_at = sighting.lines(release), True, time.monotonic()
            at_work = sighting.phase == UpgradePhase.ROLLING_OUT or any(p.in_flight for p in sighting.progress.values())
            for subject, line in lines.items():
                if _brief(shown.get(subject, "")) != _brief(line):
                    log.info("%s: %s", subject, _brief(line))
            timing.note(sighting)
            if outcome := _outcome(api, sighting, request):
                return replace(outcome, summary=timing.summary(sighting, release))
        except ApiFailure as failure:
            if failure.code == HTTPStatus.UNAUTHORIZED and accepted:
                # A rollout may outlast the credential that a kubeconfig's plugin handed out.
                api, accepted = access.connect(request.kubeconfig), False
                continue
            if failure.code == HTTPStatus.UNAUTHORIZED:
                raise Failure(f"the cluster does not accept the stack's kubeconfig: {failure}") from None
            unavailable = "the API is unavailable, as it is while a lone control plane reboots"
            settled_at = settled_at if failure.code else time.monotonic()
            refuses = time.monotonic() - settled_at > _START_TIME
            if refuses and (deleted := _deleted_crds(api, request)):
                raise Failure(deleted) from None
            lines = shown | {"rollout": f"the API answers: {failure}" if refuses else unavailable}
            if lines != shown:
                log.info("rollout: %s", lines["rollout"])
        # Going back and forth between two states is no progress.
        if news := lines.items() - seen:
            seen, last_change = seen | news, time.monotonic()
        shown = lines
        limit = _silence_limit(sighting.upgrade.spec if sighting else UpgradeSpec(desired_version=""), at_work=at_work)
        if time.monotonic() - last_change > limit:
            raise Failure(
                f"the rollout has not moved in {limit:.0f} s: {shown['rollout']}. "
                f"{_not_there(sighting, release)}It goes on by itself when it can; see `monok8s status`"
            )
        time.sleep(0.5)
