"""Writes the key tables of docs/reference/configuration.md: `python -m monok8s_pulumi.config.reference`."""

import json
import re

from msgspec import inspect

from monok8s.base.schema import Field
from monok8s.model import policy
from monok8s_pulumi.config import joining, schema
from monok8s_pulumi.config.fields import fields_of
from monok8s_pulumi.workstation import sources

PAGE = sources.ROOT / "docs/reference/configuration.md"
_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_PREFIXES: dict[type, str] = {
    schema.StackConfig: "",
    schema.DeviceConfig: "devices.NAME.",
    schema.ClusterConfig: "cluster.",
    schema.HostConfig: "cluster.host.",
    joining.JoinConfig: "join.",
    schema.ImageConfig: "image.",
    schema.UpgradeConfig: "upgrade.",
    policy.Window: "upgrade.window.",
    policy.HealthCheck: "upgrade.healthChecks[].",
    policy.Drain: "upgrade.drain.",
    policy.Timeouts: "upgrade.timeouts.",
}


def refreshed(page: str) -> str:
    tables = {struct.__name__: _keys_table(struct) for struct in _PREFIXES}
    return _BLOCK.sub(lambda block: block[1] + tables[block[2]] + block[3], page)


def _keys_table(struct: type) -> str:
    rows = [
        [f"`{key}`", field.shape.type_name or _type_name(field.shape.kind), _default(field), field.shape.description]
        for key, field in fields_of(struct).items()
    ]
    if struct is schema.StackConfig:
        rows += [[f"`{key}`", "secret", "", description] for key, description in schema.SECRET_KEYS.items()]
    return _table(["Key", "Type", "Default", "Meaning"], rows)


def _type_name(kind: inspect.Type) -> str:
    match kind:
        case inspect.LiteralType():
            return " or ".join(f"`{value}`" for value in kind.values)
        case inspect.BoolType():
            return "boolean"
        case inspect.IntType():
            return f"{kind.ge} to {kind.le}"
        case inspect.DictType():
            return f"map, up to {kind.max_length}"
        case inspect.VarTupleType():
            return f"list, up to {kind.max_length}"
        case inspect.StructType():
            return "map"
        case _:
            return "text"


def _default(field: Field) -> str:
    if field.required:
        return "required"
    if field.default in ("", (), None) or isinstance(field.default, dict | list):
        return ""
    return f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text()))
