"""How the OSUpgrade's own types are read from a stack. Their keys, defaults and descriptions stay the model's."""

from typing import Annotated

from msgspec import Meta

from monok8s.model.policy import Day, Drain, HealthCheck, Requirement, Selector, Timeouts, Window
from monok8s.upgrade.rules import jsonpaths
from monok8s_pulumi.config.annotations import reshaped, rule
from monok8s_pulumi.config.rules import labels, objects, schedule

LabelSelector = Annotated[Selector, reshaped(objects.selector)]
_Duration = Annotated[str, rule(schedule.duration)]
_Key = Annotated[str, rule(labels.any_key)]
_Value = Annotated[str, rule(labels.label_value)]

READ_AS: dict[type, dict[str, object]] = {
    Selector: {
        "matchLabels": Annotated[dict[_Key, _Value], Meta(max_length=64)],
        "matchExpressions": Annotated[tuple[Requirement, ...], Meta(max_length=64)],
    },
    Requirement: {"key": _Key, "values": Annotated[tuple[_Value, ...], Meta(max_length=250)]},
    Window: {
        "days": Annotated[tuple[Day, ...], Meta(max_length=7), reshaped(schedule.days)],
        "hours": Annotated[str, rule(schedule.hours)],
        "timeZone": Annotated[str, rule(schedule.time_zone)],
    },
    HealthCheck: {
        "kind": Annotated[str, rule(objects.kind)],
        "apiVersion": Annotated[str, rule(objects.api_version)],
        "namespace": Annotated[str, rule(objects.namespace)],
        "name": Annotated[str, rule(objects.name)],
        "selector": LabelSelector,
        "condition": Annotated[str, rule(objects.condition)],
        "jsonPath": Annotated[str, rule(jsonpaths.checked)],
        "timeout": _Duration,
    },
    Drain: {"ignoreBudgets": Annotated[tuple[Annotated[str, rule(objects.budget)], ...], Meta(max_length=64)]},
    Timeouts: dict.fromkeys(Timeouts.__struct_encode_fields__, _Duration),
}
