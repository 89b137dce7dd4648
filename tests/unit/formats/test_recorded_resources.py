"""The custom resources of released commits, and their CRDs. An API test has today's controller take them over."""

import json

import msgspec

from monok8s.base import documents
from monok8s.model import crds
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.nodes import Node
from monok8s.model.resources import ConfigStatus, Progress, Upgrade
from support.recorded import lost, of_each_release, recorded

pytestmark = of_each_release


class Config(msgspec.Struct):
    spec: NodeConfig
    status: ConfigStatus


def test_no_field_is_lost_in_reading(commit):
    noted = recorded(commit, "resources")
    for plural, kind in {"osupgrades": Upgrade, "osupgradeprogresses": Progress, "monoksconfigs": Config}.items():
        for found in noted[plural]:
            read = json.loads(documents.encode(msgspec.convert(found, kind)))
            assert lost({part: found[part] for part in ("spec", "status")}, read) == []
    nodes = [(node.name, str(node.release), node.control_plane) for node in map(Node.of, noted["nodes"])]
    assert nodes == [("cp1", "v1.34.3+cccccccc", True), ("w1", "v1.33.4+bbbbbbbb", False)]


def narrowed(old, new, path):
    """Where the API server would now drop or refuse what the old schema let it store."""
    if new is None or new["type"] != old["type"] or not set(new.get("required", ())) <= set(old.get("required", ())):
        yield path
        return
    if "enum" in new and not ("enum" in old and set(old["enum"]) <= set(new["enum"])):
        yield path
    for name, field in old.get("properties", {}).items():
        yield from narrowed(field, new["properties"].get(name), f"{path}.{name}")
    for inner in old.keys() & {"items", "additionalProperties"}:
        yield from narrowed(old[inner], new.get(inner), f"{path}[]")


def test_no_crd_has_lost_a_field_or_a_value(commit):
    def schemas(definitions):
        specs = [definition["spec"] for definition in definitions]
        return {
            (spec["group"], spec["names"]["kind"], spec["scope"], version["name"]): version["schema"]["openAPIV3Schema"]
            for spec in specs
            for version in spec["versions"]
        }

    state = recorded(commit, "state")["resources"]
    old = schemas(found["inputs"] for found in state if found["type"].endswith(":CustomResourceDefinition"))
    new = schemas(crds.definitions())
    assert len(old) == 3
    assert [path for key, schema in old.items() for path in narrowed(schema, new.get(key), key[1])] == []
