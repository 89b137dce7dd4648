"""Picks the nodes that a rollout's next decisions depend on, so that their cost does not grow with the fleet.

Idle, healthy workers that are alike differ only in their names, and take their turns in the order of those. So a few of
each kind give the same decision as all of them. The choice is kept until a node that was expected to rest changes.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from datetime import datetime

from monok8s.model import conditions
from monok8s.model.nodes import Node
from monok8s.model.resources import Progress, Step, Upgrade
from monok8s.upgrade.rules import selection
from monok8s.upgrade.rules.state import Seen

# How many workers of a kind may take their turns before the choice is made again.
AHEAD = 8


def _is_resting(node: Node, progress: Progress | None, stamp: str) -> bool:
    idle = not progress or progress.spec.step == Step.IDLE
    # A clock that is ahead would hide which node was the last to return.
    return idle and node.ready and node.ready_changed <= stamp and not (node.control_plane or node.marked)


class WorkingSet:
    def __init__(self) -> None:
        self._chosen_for: list[tuple[str, int]] = []
        self._nodes: dict[str, Node] = {}
        self._progress: dict[str, Progress] = {}
        self._unplanned: set[str] = set()
        # The nodes that need neither a look nor a write.
        self._hidden: set[str] = set()
        # How many hidden nodes are like this one.
        self._alike: dict[str, int] = {}
        # What was compared last. An informer gives the very same mapping until something changes.
        self._compared = Seen((), {}, {})

    def _holds(self, nodes: Mapping[str, Node], progress: Mapping[str, Progress]) -> bool:
        _, last_nodes, last_progress = self._compared
        if nodes is not last_nodes and not self._nodes.items() <= nodes.items():
            return False
        return progress is last_progress or (
            self._progress.items() <= progress.items() and progress.keys().isdisjoint(self._unplanned)
        )

    def _choose(
        self, upgrade: Upgrade, nodes: Mapping[str, Node], progress: Mapping[str, Progress], now: datetime
    ) -> None:
        chosen, stamp = selection.chosen(upgrade.spec, nodes.values()), conditions.stamp(now)
        kinds: defaultdict[Hashable, list[str]] = defaultdict(list)
        for name, node in sorted(nodes.items()):
            if _is_resting(node, found := progress.get(name), stamp):
                source = found.spec.source_ref if found else None
                kind = (node.release, node.kubelet_version, node.board, node.external_stack, name in chosen, source)
                kinds[kind].append(name)
        for rest in filter(None, (names[AHEAD:] for names in kinds.values())):
            began = {name: progress[name].spec.step_began for name in rest if name in progress}
            # A health check's timeout runs from the latest of these times.
            latest = (max(rest, key=lambda n: nodes[n].ready_changed), max(rest, key=lambda n: began.get(n, "")))
            hidden = set(rest) - {rest[0], rest[-1], *latest}
            self._hidden |= hidden
            self._alike[rest[0]] = len(hidden)
            self._nodes |= {name: nodes[name] for name in rest}
            self._progress |= {name: progress[name] for name in began}
        self._unplanned = self._nodes.keys() - self._progress.keys()

    def hidden(self, seen: Seen, now: datetime) -> set[str]:
        """Hides nothing unless there is exactly one OSUpgrade: several are compared node by node."""
        upgrades, nodes, progress = seen
        chosen_for = [(upgrade.metadata.uid, upgrade.metadata.generation) for upgrade in upgrades]
        # An empty choice is made again, since nodes come to rest without a sign.
        if not (self._nodes and chosen_for == self._chosen_for and self._holds(nodes, progress)):
            self._chosen_for, self._nodes, self._progress, self._unplanned = chosen_for, {}, {}, set()
            self._hidden, self._alike = set(), {}
            if len(upgrades) == 1 and len(nodes) > AHEAD:
                self._choose(upgrades[0], nodes, progress, now)
        self._compared = seen
        return self._hidden

    def narrowed(self, seen: Seen, now: datetime) -> tuple[Mapping[str, Node], Mapping[str, Progress], dict[str, int]]:
        """What to decide from. A rollout's end is decided from all nodes, since it names them."""
        upgrades, nodes, progress = seen
        if hidden := self.hidden(seen, now):
            shown = {name: nodes[name] for name in nodes.keys() - hidden}
            theirs = {name: progress[name] for name in progress.keys() - hidden}
            own = (
                one for name, one in theirs.items() if name in shown and one.spec.source_ref == upgrades[0].reference
            )
            unplanned = selection.chosen(upgrades[0].spec, shown.values()) - theirs.keys()
            if unplanned or any(one.in_flight for one in own):
                return shown, theirs, self._alike
        return nodes, progress, {}
