"""Watches a rollout to its end. It changes nothing, so the rollout goes on without it."""

import logging
import time
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from monok8s.cluster.api import Api, ApiFailure
from monok8s.model.errors import Failure
from monok8s.model.nodes import Node
from monok8s.model.resources import Phase, Progress, Step, UpgradePhase, UpgradeStatus
from monok8s.model.versions import ReleaseId
from monok8s_pulumi.steps.requests import FollowRequest

log = logging.getLogger(__name__)
# Longer than a trial's deadline and the boot after it, in which a lone control plane says nothing.
STALL_TIME = 20 * 60


class Sighting(NamedTuple):
    # None until the controller has seen the latest change.
    status: UpgradeStatus | None
    nodes: list[Node]
    progress: dict[str, Progress]

    def lines(self) -> dict[str, str]:
        lines = {"rollout": self.status.message if self.status else "waiting for the controller"}
        for name, hop in sorted(self.progress.items()):
            if hop.phase not in ("", Phase.IDLE):
                detail = f" ({hop.status.message})" if hop.status.message else ""
                lines[name] = f"{hop.phase} {hop.status.current_to}{detail}"
        return lines

    def behind(self, release: ReleaseId) -> list[str]:
        """Judged from the Nodes themselves, and not from what the controller says of them."""
        managed = [node for node in self.nodes if node.managed and node.release]
        behind = [node.name for node in managed if not node.runs(release) or not node.ready or node.cordoned_by_us]
        return behind if managed else ["every node"]


def _look(api: Api, name: str) -> Sighting:
    upgrade = next((item for item in api.upgrades() if item["metadata"]["name"] == name), None)
    if not upgrade:
        raise Failure(f"the OSUpgrade {name} has been deleted; run `pulumi up --refresh` to make it again")
    status = msgspec.convert(upgrade.get("status", {}), UpgradeStatus)
    current = status.observed_generation == upgrade["metadata"]["generation"]
    return Sighting(status if current else None, api.nodes(), api.all_progress())


def follow(request: FollowRequest) -> str:
    api, release = Api.of_kubeconfig(request.kubeconfig), ReleaseId.parse(request.release)
    shown: dict[str, str] = {}
    seen: set[tuple[str, str]] = set()
    behind: list[str] = []
    last_change = time.monotonic()
    while True:
        status = None
        try:
            sighting = _look(api, request.upgrade)
        except ApiFailure as failure:
            if failure.code == HTTPStatus.UNAUTHORIZED:
                raise Failure(f"the cluster does not accept the stack's kubeconfig: {failure}") from None
            away = "the API is away, as it is while a lone control plane reboots"
            lines = shown | {"rollout": f"the API answers: {failure}" if failure.code else away}
        else:
            status, behind = sighting.status, sighting.behind(release)
            # What an earlier rollout left is no news.
            old = {name for name, hop in sighting.progress.items() if hop.spec.target != request.release}
            lines = {name: line for name, line in sighting.lines().items() if name not in old}
        for subject, line in lines.items():
            if shown.get(subject) != line:
                log.info("%s: %s", subject, line)
            # Going back and forth between two states is no progress.
            if (subject, line) not in seen:
                seen.add((subject, line))
                last_change = time.monotonic()
        shown = lines
        if status and status.phase == UpgradePhase.FAILED:
            halted = any(hop.spec.step == Step.HALT for hop in sighting.progress.values())
            advice = ". Change the release, or run `monok8s retry` and then `pulumi up`" if halted else ""
            raise Failure(f"the rollout has stopped: {status.message}{advice}")
        if status and status.phase == UpgradePhase.SUCCEEDED and not behind:
            return request.release
        if time.monotonic() - last_change > STALL_TIME:
            raise Failure(
                f"the rollout has not moved in {STALL_TIME // 60} minutes: {shown['rollout']}. Not Ready on "
                f"{release}: {', '.join(behind) or 'none seen'}. It goes on by itself; see `monok8s status`"
            )
        time.sleep(0.5)
