"""What a stack's configuration adds to the reader of monok8s.base.schema."""

from collections.abc import Collection, Mapping
from typing import Any

from monok8s.base import schema
from monok8s.base.schema import Invalid
from monok8s.model.policy import Window
from monok8s_pulumi.config.checks import origin
from monok8s_pulumi.config.fields import fields_of
from monok8s_pulumi.config.joining import JoinConfig
from monok8s_pulumi.config.schema import (
    SECRET_KEYS,
    ClusterConfig,
    DeviceConfig,
    ImageConfig,
    StackConfig,
    UpgradeConfig,
)
from monok8s_pulumi.workstation import boards

# Normalised values and defaults by key. None stands for a value whose mistake is already reported.
Section = dict[str, Any]

_MAX_TEXT = 320  # Room for the longest label key.
_HOMES: dict[type, str] = {
    StackConfig: "at the top level",
    DeviceConfig: "under a device",
    ClusterConfig: "under cluster",
    JoinConfig: "under join",
    ImageConfig: "under image",
    UpgradeConfig: "under upgrade",
    Window: "under upgrade.window",
}


class StackReader(schema.Reader):
    """Fills in defaults. A value that is an `Invalid` is reported as that key's mistake."""

    exact_keys = True
    max_keys = 64

    def fields(self, struct: type) -> Mapping[str, schema.Field]:
        return fields_of(struct)

    def section(self, given: Mapping[str, object], struct: type, place: schema.Place = ()) -> Section:
        return {key: field.default for key, field in fields_of(struct).items()} | super().section(given, struct, place)

    def value(self, value: object, shape: schema.Shape, place: schema.Place) -> Any:
        if isinstance(value, Invalid):
            raise value
        return super().value(value, shape, place)

    def text(self, value: object, most: int | None) -> str:
        if isinstance(value, str):
            value = value.strip()
            if "PRIVATE KEY" in value or value.startswith("PuTTY-User-Key-File"):
                fix = "take it out of this file; authorizedKeys takes the line of a .pub file"
                raise Invalid("is a private key", fix)
        return schema.text(value, most or _MAX_TEXT)

    def is_empty(self, value: object, field: schema.Field) -> bool:
        return value is None or (isinstance(value, str) and not value.strip())

    def advice(self, key: str, field: schema.Field) -> str:
        return {
            "version": origin.advice(),
            "board": f"set it to {', '.join(boards.names())} or a directory",
            "kind": "set it, as in Deployment",
            "devices": "list them by name, as in `cp1: {role: control-plane, board: lab}`",
        }.get(key) or super().advice(key, field)

    def unknown(self, key: str, given: Collection[str], struct: type, place: schema.Place) -> str | None:
        known = [*fields_of(struct), *(SECRET_KEYS if struct is StackConfig else ())]
        head = key.partition(".")[0]
        home = next((where for other, where in _HOMES.items() if key in fields_of(other)), None)
        meant, fix = schema.nearest(key, known), schema.suggestion(key, known)
        if head in known:
            meant, fix = head, f"nest it under {head}, as `pulumi config set --path` does"
        elif home:
            fix = f"{fix} Otherwise it belongs {home}" if meant else f"it belongs {home}"
        self.faults.append(schema.Fault((*place, key), "is not a known key", fix))
        return meant
