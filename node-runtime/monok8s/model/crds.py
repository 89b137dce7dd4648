"""Generates the three CRDs from the types that the code reads."""

import re
from typing import Any

import msgspec
from msgspec import inspect

from monok8s.model import names
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.resources import ConfigStatus, ProgressSpec, ProgressStatus, UpgradeSpec, UpgradeStatus

Object = dict[str, Any]
CONFIG = ("MonoKSConfig", "monoksconfigs")
UPGRADE = ("OSUpgrade", "osupgrades")
PROGRESS = ("OSUpgradeProgress", "osupgradeprogresses")


def _schema(kind: inspect.Type) -> Object:
    """The structural subset of OpenAPI that Kubernetes asks for: no references, and a type on everything."""
    match kind:
        case inspect.Metadata():
            return _schema(kind.type) | (kind.extra_json_schema or {})
        case inspect.StructType():
            required = [field.encode_name for field in kind.fields if field.required]
            properties = {field.encode_name: _schema(field.type) for field in kind.fields}
            return {"type": "object", "properties": properties} | ({"required": required} if required else {})
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _schema(kind.value_type)}
        case inspect.VarTupleType():
            most = {"maxItems": kind.max_length} if kind.max_length else {}
            return {"type": "array", "items": _schema(kind.item_type)} | most
        case inspect.LiteralType():
            return {"type": "string", "enum": list(kind.values)}
        case inspect.StrType():
            limits = {"minLength": kind.min_length, "pattern": kind.pattern}
            return {"type": "string"} | {name: limit for name, limit in limits.items() if limit}
        case inspect.IntType():
            return {"type": "integer"} | ({"minimum": kind.ge} if kind.ge else {})
        case inspect.BoolType():
            return {"type": "boolean"}
    raise TypeError(f"{kind} has no schema")


def _or_empty(schema: Object) -> Object:
    """Also allows empty strings, which the Go monok8s writes for unset fields and `ctl init` reads as defaults."""
    if "properties" in schema:
        return schema | {"properties": {name: _or_empty(field) for name, field in schema["properties"].items()}}
    if "enum" in schema:
        return schema | {"enum": [*schema["enum"], ""]}
    if "pattern" in schema and not re.search(schema["pattern"], ""):
        return schema | {"pattern": f"^$|{schema['pattern']}"}
    return schema


def _crd(
    kind: str, plural: str, short_names: list[str], columns: dict[str, str], **parts: type[msgspec.Struct]
) -> Object:
    properties = {part: _schema(inspect.type_info(struct)) for part, struct in parts.items()}
    if (kind, plural) == CONFIG:
        properties["spec"] = _or_empty(properties["spec"])
    version: Object = {
        "name": names.API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": properties}},
        "additionalPrinterColumns": [
            *({"name": name, "type": "string", "jsonPath": path} for name, path in columns.items()),
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
    }
    # The API server drops an empty list, which Pulumi would then see as a change on every run.
    aliases = {"shortNames": short_names} if short_names else {}
    if "status" in parts:
        version["subresources"] = {"status": {}}
        wide = {"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1}
        version["additionalPrinterColumns"].append(wide)
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "singular": kind.lower()} | aliases,
            "versions": [version],
        },
    }


def definitions() -> list[Object]:
    upgrade = {
        "Desired": ".spec.desiredVersion",
        "Resolved": ".status.resolvedVersion",
        "Phase": ".status.phase",
        "Reason": ".status.reason",
        "Upgraded": ".status.upgraded",
    }
    progress = {
        "Node": ".spec.nodeName",
        "Source": ".spec.sourceRef.name",
        "Current": ".status.currentVersion",
        "Target": ".status.targetVersion",
        "Phase": ".status.phase",
    }
    config = {"Role": ".spec.clusterRole", "Phase": ".status.phase"}
    return [
        _crd(*CONFIG, [], config, spec=NodeConfig, status=ConfigStatus),
        _crd(*UPGRADE, ["osu"], upgrade, spec=UpgradeSpec, status=UpgradeStatus),
        _crd(*PROGRESS, ["osup"], progress, spec=ProgressSpec, status=ProgressStatus),
    ]
