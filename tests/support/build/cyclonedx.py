"""CycloneDX's own schema, and what a schema cannot say."""

import json

import pytest


def require_valid(text):
    validation = pytest.importorskip("cyclonedx.validation.json", reason="needs cyclonedx-python-lib")
    from cyclonedx.schema import SchemaVersion
    from packageurl import PackageURL

    assert validation.JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    document = json.loads(text)
    components = [document["metadata"]["component"], *document["components"]]
    known = {component["bom-ref"] for component in components}
    assert len(known) == len(components)
    assert {ref for entry in document["dependencies"] for ref in (entry["ref"], *entry["dependsOn"])} == known
    for component in (component for component in components if "purl" in component):
        assert PackageURL.from_string(component["purl"]).name.lower() in component["name"].lower()
