"""The input and the output of the controller's decisions."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from monok8s.base.documents import Record
from monok8s.model.conditions import precise_stamp
from monok8s.model.nodes import Node
from monok8s.model.policy import Duration, duration
from monok8s.model.resources import Progress, ProgressSpec, SourceRef, Step, Upgrade, UpgradePhase, UpgradeSpec
from monok8s.release.rules.manifest import Catalog


class Decision(NamedTuple):
    phase: UpgradePhase
    reason: str
    message: str
    # One write at most, so that a controller which dies leaves no half of a change.
    write: ProgressSpec | None = None
    resolved: str = ""
    upgraded: str = ""


def rolling(reason: str, message: str, write: ProgressSpec | None = None) -> Decision:
    return Decision(UpgradePhase.ROLLING_OUT, reason, message, write)


class NoCatalog(Record, frozen=True, kw_only=True):
    cause: str
    may_return: bool


class Finding(NamedTuple):
    """A health check that fails."""

    text: str
    timeout: Duration


class Seen(NamedTuple):
    """The controller's caches at one moment."""

    upgrades: Sequence[Upgrade]
    nodes: Mapping[str, Node]
    progress: Mapping[str, Progress]


class Refusal(NamedTuple):
    """The API's answer to a write that it keeps refusing."""

    text: str
    since: datetime


class ClusterState(Record, frozen=True, kw_only=True):
    now: datetime
    # Since when this controller has led and reached the API. Time before that counts against nobody.
    watching_since: datetime
    nodes: tuple[Node, ...]
    progress: dict[str, Progress] = {}
    # For a node that stands for others of its kind, how many of them are not listed.
    alike: dict[str, int] = {}
    # When each agent's status was last seen to change, by our clock: the nodes' clocks may differ.
    heard: dict[str, datetime] = {}
    # When each agent last said something that it had not said before in this attempt.
    advanced: dict[str, datetime] = {}
    # By node.
    cordon_refused: dict[str, Refusal] = {}
    uncordon_refused: dict[str, Refusal] = {}
    # For each draining node, the pods that have still to leave, each with what holds it.
    staying: dict[str, list[str]] = {}

    source: SourceRef = SourceRef()
    spec: UpgradeSpec = UpgradeSpec(desired_version="")
    # With absolute URLs.
    catalog: Catalog | NoCatalog = Catalog()
    # Nodes that a later OSUpgrade has taken over, each with its name.
    ceded: dict[str, str] = {}
    # Once the rollout has succeeded, the health of nodes and add-ons is no longer its concern.
    completed: bool = False
    findings: tuple[Finding, ...] = ()
    addon_images: tuple[str, ...] = ()
    addons_rolled_out: bool = True

    def overdue(self, limit: Duration, *since: datetime | str | None) -> bool:
        """Whether `limit` has passed since the latest of these times, and since this controller began to watch."""
        times = [datetime.fromisoformat(time) if isinstance(time, str) else time for time in since if time]
        # A node whose clock is ahead would otherwise never be late.
        return self.now - max([self.watching_since, *(time for time in times if time <= self.now)]) > duration(limit)

    def asking(self, spec: ProgressSpec, step: Step, **changes: Any) -> ProgressSpec:
        """The spec that requests a step from now on."""
        return replace(spec, step=step, step_began=precise_stamp(self.now), **changes)

    def down(self, nodes: list[Node]) -> Decision:
        """The status while these nodes are not Ready."""
        listed = ", ".join(node.name for node in nodes)
        message = f"waiting for {listed}, which {'is' if len(nodes) == 1 else 'are'} not Ready"
        if not all(self.overdue(self.spec.timeouts.silence, node.ready_changed) for node in nodes):
            return rolling("WaitingForNode", message)
        or_skip = "" if any(node.control_plane for node in nodes) else ", or leave it out with `skipWhileDown`"
        return Decision(UpgradePhase.STALLED, "NodeDown", f"{message}. Switch it on{or_skip}")

    def refused(self, action: str, refusal: Refusal) -> Decision:
        """The status while the API refuses a write."""
        message = f"could not {action}: {refusal.text}"
        if not self.overdue(self.spec.timeouts.silence, refusal.since):
            return rolling("WaitingForApi", message)
        return Decision(UpgradePhase.STALLED, "WriteRefused", f"{message}. Fix or remove what refuses it")

    def still_cordoned(self) -> Decision | None:
        own = {node.name for node in self.nodes if node.release}
        name = min(own & self.uncordon_refused.keys(), default=None)
        return self.refused(f"uncordon {name}", self.uncordon_refused[name]) if name else None

    def silent(self, name: str) -> Decision | None:
        """The Stalled status if the node's agent has not reported for too long."""
        spec, limit = self.progress[name].spec, self.spec.timeouts.silence
        # The limit may have been lowered since the agent was told how often to report.
        if self.progress[name].in_flight and duration(limit).total_seconds() < 2 * spec.heartbeat:
            limit = f"{2 * spec.heartbeat}s"
        # An agent reports all through a node upgrade, so a new step gives it no more time.
        asked = spec.attempt if self.progress[name].in_flight else spec.step_began
        returned = (node.ready_changed for node in self.nodes if node.name == name and node.ready)
        if not self.overdue(limit, self.heard.get(name), asked, *returned):
            return None
        pods = f"kubectl get pods -n {self.source.namespace or 'monok8s-system'} -o wide"
        message = f"the agent on {name} has said nothing for {limit}. See `{pods}`"
        return Decision(UpgradePhase.STALLED, "AgentSilent", message)
