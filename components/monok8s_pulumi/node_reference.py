"""Prints docs/reference/node-configuration.md, from the types that the node reads."""

from collections.abc import Iterator
from typing import Any

from monok8s.model import clusterenv, crds, names
from monok8s.model.nodeconfig import NodeConfig

_HEAD = f"""# Node configuration

Made by `python -m monok8s_pulumi.node_reference > docs/reference/node-configuration.md`.

## cluster.env

The flash writes `/opt/monok8s/config/cluster.env` from the stack's configuration, and every boot reads it. Lines are
`KEY=value`, quoted as in a shell but never expanded. An empty value means the default, lists are separated by commas,
and the file may hold {clusterenv.MAX_SIZE // 1024} KiB. The last column is the field in the spec of a `MonoKSConfig`.
Each agent publishes one with its node's name and no secret. Editing that object changes nothing on the node.

| Key | Default | Meaning | Field |
| --- | --- | --- | --- |"""


def _fields(schema: dict[str, Any], above: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        if "description" in field:
            yield f"| `{above}{name}` | {field['description']} |"
        yield from _fields(field, f"{above}{name}.")
        yield from _fields(field.get("items", {}), f"{above}{name}[].")


def page() -> str:
    lines = [_HEAD]
    for key in clusterenv.all_keys():
        default, field = clusterenv.text_of(NodeConfig(), key), ".".join(part.encode_name for part in key.path)
        lines.append(f"| `{key.name}` | {default and f'`{default}`'} | {key.description} | `{field}` |")
    for crd in crds.definitions():
        spec = crd["spec"]
        name = spec["names"].get("shortNames", [spec["names"]["plural"]])[0]
        lines += ["", f"## {spec['names']['kind']}", "", f"`kubectl get {name} -n {names.NAMESPACE}`", ""]
        lines += ["| Field | Meaning |", "| --- | --- |"]
        parts = spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        # A MonoKSConfig's spec is in the table of keys.
        shown = {"status": parts["status"]} if spec["names"]["kind"] == crds.CONFIG[0] else parts
        lines += _fields({"properties": shown}, "")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
