import msgspec
import pytest

from monok8s.model import crds
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.resources import ConfigStatus, ProgressSpec, ProgressStatus, UpgradeStatus

VERSIONS = {crd["spec"]["names"]["kind"]: crd["spec"]["versions"][0] for crd in crds.definitions()}
KEYWORDS = {"type", "description", "properties", "additionalProperties", "items", "required", "enum"}
METADATA = {"properties": {"creationTimestamp": {"type": "date"}}}
WRITTEN = {
    "MonoKSConfig": {"spec": NodeConfig(), "status": ConfigStatus()},
    "OSUpgrade": {"status": UpgradeStatus()},
    "OSUpgradeProgress": {"spec": ProgressSpec(node_name="a"), "status": ProgressStatus()},
}


def schemas(schema):
    yield schema
    for child in (*schema.get("properties", {}).values(), schema.get("items"), schema.get("additionalProperties")):
        if child is not None:
            yield from schemas(child)


def pruned(value, schema):
    """As the API server drops what the schema does not name."""
    if known := schema.get("properties"):
        return {name: pruned(part, known[name]) for name, part in value.items() if name in known}
    return value


@pytest.mark.parametrize("kind", WRITTEN)
def test_the_schema_is_structural(kind):
    for schema in schemas(VERSIONS[kind]["schema"]["openAPIV3Schema"]):
        assert schema["type"] in ("object", "array", "string", "integer", "boolean")
        assert schema.keys() <= KEYWORDS | {"minLength", "pattern", "minimum", "maxItems"}
        assert ("properties" in schema) + ("additionalProperties" in schema) == (schema["type"] == "object")
        assert ("items" in schema) == (schema["type"] == "array")
        assert set(schema.get("required", ())) <= schema.get("properties", {}).keys()


@pytest.mark.parametrize("kind", WRITTEN)
def test_nothing_that_we_write_is_pruned(kind):
    value = msgspec.to_builtins(WRITTEN[kind])
    assert pruned(value, VERSIONS[kind]["schema"]["openAPIV3Schema"]) == value
    assert ("subresources" in VERSIONS[kind]) == ("status" in value)


@pytest.mark.parametrize("kind", WRITTEN)
def test_each_column_names_a_field(kind):
    for column in VERSIONS[kind]["additionalPrinterColumns"]:
        schema = VERSIONS[kind]["schema"]["openAPIV3Schema"]
        schema = {"properties": schema["properties"] | {"metadata": METADATA}}
        for part in column["jsonPath"].split(".")[1:]:
            schema = schema["properties"][part]
        assert schema["type"] == column["type"]
