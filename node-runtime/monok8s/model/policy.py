"""The settings of a rollout: node selectors, the maintenance window, timeouts and health checks."""

import re
from datetime import timedelta
from typing import Annotated, Literal

from msgspec import Meta

from monok8s.base.documents import Record

_DURATION = r"^([0-9]{1,3}h)?([0-9]{1,4}m)?([0-9]{1,5}s)?$"
_TIME = r"([01][0-9]|2[0-3]):[0-5][0-9]"
Duration = Annotated[str, Meta(min_length=2, pattern=_DURATION)]
Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
FlashProfile = Literal["fast", "balanced", "safe"]
# The kinds that the controller may read as it is installed.
CHECKED_KINDS = {"Pod": "v1", "Node": "v1", "Deployment": "apps/v1", "StatefulSet": "apps/v1", "DaemonSet": "apps/v1"}


def doc(description: str) -> Meta:
    return Meta(description=description)


def duration(text: Duration) -> timedelta:
    units = {"h": 3600, "m": 60, "s": 1}
    return timedelta(seconds=sum(int(count) * units[unit] for count, unit in re.findall(r"([0-9]+)([hms])", text)))


class Requirement(Record, frozen=True, kw_only=True, omit_defaults=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    def matches(self, labels: dict[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.operator in ("In", "NotIn") else self.key in labels
        return found == (self.operator in ("In", "Exists"))

    @property
    def text(self) -> str:
        bare = {"Exists": self.key, "DoesNotExist": f"!{self.key}"}
        return bare.get(self.operator, f"{self.key} {self.operator.lower()} ({','.join(self.values)})")


class Selector(Record, frozen=True, kw_only=True, omit_defaults=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: dict[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(r.matches(labels) for r in self.match_expressions)

    @property
    def text(self) -> str:
        """The selector as kubectl's --selector takes it."""
        pairs = [f"{key}={value}" for key, value in self.match_labels.items()]
        return ",".join([*pairs, *(requirement.text for requirement in self.match_expressions)])


class Window(Record, frozen=True, kw_only=True, omit_defaults=True):
    days: Annotated[tuple[Day, ...], doc("The days on which it opens, `Mon` to `Sun`; none means every day.")] = ()
    hours: Annotated[
        str,
        Meta(pattern=rf"^({_TIME}-({_TIME}|24:00))?$"),
        doc("As in `22:00-04:00`, which runs into the next day; empty means all day."),
    ] = ""
    time_zone: Annotated[str, doc("An IANA name, as in `Europe/Berlin`; the default is `UTC`.")] = "UTC"


class HealthCheck(Record, frozen=True, kw_only=True, omit_defaults=True):
    kind: Annotated[str, Meta(pattern=r"^[A-Za-z][A-Za-z0-9]*$"), doc("The kind of the objects.")]
    api_version: Annotated[
        str,
        Meta(pattern=r"^(([a-z0-9][-a-z0-9.]*/)?v[a-z0-9]+)?$"),
        doc(f"Needed for any kind but {', '.join(CHECKED_KINDS)}."),
    ] = ""
    namespace: Annotated[
        str, Meta(pattern=r"^[-a-z0-9]*$"), doc("Their namespace, if the kind has one; the default is `default`.")
    ] = "default"
    name: Annotated[str, doc("One object's name. With neither this nor `selector`, all in the namespace.")] = ""
    selector: Annotated[Selector, doc("A label selector.")] = Selector()
    condition: Annotated[str, doc("The condition that must be True; the default is `Ready`.")] = "Ready"
    json_path: Annotated[str, doc("A field to check in place of a condition, as in `{.status.phase}`.")] = ""
    value: Annotated[str, doc("What that field must be in every object. There must be at least one.")] = ""
    not_value: Annotated[str, doc("What that field may be in no object. There need not be any.")] = ""
    timeout: Annotated[Duration, doc("How long it may fail before the rollout halts; the default is `5m`.")] = "5m"


class Drain(Record, frozen=True, kw_only=True, omit_defaults=True):
    skip: Annotated[bool, doc("If true, pods stay on a node through its reboot, and no budget counts.")] = False
    ignore_budgets: Annotated[
        tuple[str, ...],
        Meta(max_length=64),
        doc("PodDisruptionBudgets that hold up no drain, each as `NAMESPACE/NAME`."),
    ] = ()


class Timeouts(Record, frozen=True, kw_only=True, omit_defaults=True):
    stage: Annotated[Duration, doc("For staging that makes no progress; the default is `15m`.")] = "15m"
    drain: Annotated[Duration, doc("For a node's pods to leave; the default is `5m`.")] = "5m"
    reboot: Annotated[Duration, doc("From the reboot request to the upgrade's end; the default is `15m`.")] = "15m"
    silence: Annotated[
        Duration, doc("For a node that is down, or an agent that says nothing; the default is `2m`.")
    ] = "2m"
