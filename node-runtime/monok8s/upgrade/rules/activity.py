"""Tracks when each agent last reported and last made progress, by the controller's clock: the nodes' may differ."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from monok8s.model.resources import Progress, ProgressStatus


@dataclass
class _Reports:
    last: ProgressStatus
    heard: datetime
    advanced: datetime
    messages: set[str] = field(default_factory=set)


class Activity:
    def __init__(self) -> None:
        self._nodes: dict[str, _Reports] = {}

    def update(self, progress: Mapping[str, Progress], now: datetime) -> None:
        earlier, self._nodes = self._nodes, {}
        for name, found in progress.items():
            status, reports = found.status, earlier.get(name)
            if not reports or reports.last.attempt != status.attempt:
                reports = _Reports(status, now, now)
            if status != reports.last:
                reports.last, reports.heard = status, now
            # A host that tries the same thing again and again repeats its messages.
            if status.message not in reports.messages:
                reports.messages.add(status.message)
                reports.advanced = now
            self._nodes[name] = reports

    @property
    def heard(self) -> dict[str, datetime]:
        return {name: reports.heard for name, reports in self._nodes.items()}

    @property
    def advanced(self) -> dict[str, datetime]:
        return {name: reports.advanced for name, reports in self._nodes.items()}
