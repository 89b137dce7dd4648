"""Evaluates an OSUpgrade's health checks against the objects that they name."""

from collections.abc import Sequence

from monok8s.base.errors import Failure
from monok8s.base.schema import Invalid
from monok8s.model.nodes import Object, has_ended, is_rolled_out
from monok8s.model.policy import CHECKED_KINDS, HealthCheck, Selector
from monok8s.upgrade.rules import jsonpaths


def described(check: HealthCheck) -> str:
    place = "" if check.kind == "Node" else f" in {check.namespace or 'default'}"
    return " ".join(filter(None, (check.kind, check.name or check.selector.text))) + place


def validate(check: HealthCheck) -> None:
    if check.name and check.selector != Selector():
        raise Failure(f"the health check of {described(check)} has both `name` and `selector`; remove one")
    if bool(check.json_path) != bool(check.value) + bool(check.not_value):
        raise Failure(f"the health check of {described(check)} needs `jsonPath` with one of `value` and `notValue`")
    try:
        jsonpaths.checked(check.json_path or ".kind")
    except Invalid as invalid:
        raise Failure(
            f"the jsonPath of the health check of {described(check)} {invalid.cause}; {invalid.fix}"
        ) from None
    if not check.api_version and check.kind not in CHECKED_KINDS:
        raise Failure(
            f"the health check of {described(check)} needs `apiVersion`, or one of {', '.join(CHECKED_KINDS)}"
        )


def _unmet(check: HealthCheck, found: Object) -> str | None:
    # A custom kind's status may have any shape.
    status = found.get("status")
    listed = status.get("conditions") if isinstance(status, dict) else None
    conditions = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    condition = next((c for c in conditions if str(c.get("type")).lower() == check.condition.lower()), None)
    if condition:
        cause = condition.get("message") or condition.get("reason") or "it gives no reason"
        return None if condition.get("status") == "True" else str(cause)[:300]
    # These kinds have no such condition of their own.
    if CHECKED_KINDS.get(check.kind) == "apps/v1" and check.condition.lower() in ("ready", "available"):
        return None if is_rolled_out(found) else "not all its pods are up to date and available"
    return "it has no such condition"


def _wrong_value(check: HealthCheck, found: Object) -> str | None:
    values = jsonpaths.values(check.json_path, found)
    if check.not_value:
        return f"has {check.not_value} at {check.json_path}" if check.not_value in values else None
    wrong = [value[:300] for value in values if value != check.value] if values else ["nothing"]
    return f"has {wrong[0]} at {check.json_path}, and not {check.value}" if wrong else None


def _fault(check: HealthCheck, found: Object) -> str | None:
    if check.json_path:
        return _wrong_value(check, found)
    return (cause := _unmet(check, found)) and f"is not {check.condition} ({cause})"


def finding(check: HealthCheck, objects: Sequence[Object]) -> str | None:
    """Why the check fails, or None if it passes."""
    if check.kind == "Pod" and not check.name:
        objects = [pod for pod in objects if not has_ended(pod) and "deletionTimestamp" not in pod["metadata"]]
    for found in objects:
        if fault := _fault(check, found):
            place = "/".join(filter(None, (found["metadata"].get("namespace"), found["metadata"]["name"])))
            return f"{check.kind} {place} {fault}"
    return None if objects or check.not_value else f"there is no {described(check)}"
