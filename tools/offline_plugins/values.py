"""Property values as the engine sends them: JSON, with marks for secrets and for what a preview does not know."""

from collections.abc import Collection
from typing import Any

Properties = dict[str, Any]

_SIGNATURE = "4dabf18193072939515e22adb298388d"
_SECRET = "1b47061264138c4ac30d75fd1eb44270"
UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"


def secret(value: Any) -> Properties:
    return {_SIGNATURE: _SECRET, "value": value}


def reveal(value: Any) -> Any:
    if isinstance(value, list):
        return [reveal(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get(_SIGNATURE) == _SECRET:
        return reveal(value["value"])
    return {key: reveal(item) for key, item in value.items()}


def changed_keys(old: Properties, new: Properties) -> list[str]:
    return sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key) or _has_unknown(new.get(key)))


def _has_unknown(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_unknown, value.values() if isinstance(value, dict) else value))
    return bool(value == UNKNOWN)


class ProviderError(Exception):
    """Shown to the user as the resource's error."""


def refuse(what: str) -> ProviderError:
    return ProviderError(
        f"monok8s's offline plugin does not support {what}. Use Pulumi's own: see docs/reference/workstation.md."
    )


def require_supported(properties: Properties, supported: Collection[str], prefix: str = "") -> None:
    if others := sorted(properties.keys() - set(supported)):
        raise refuse(", ".join(f"`{prefix}{name}`" for name in others))
