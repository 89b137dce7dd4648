"""The fields of an object that a stack created again after it lost its state.

The kubernetes plugin applies each object as a manager with a random name, which is kept in the state. The lost
manager would go on owning its fields, so a setting such as `upgrade.paused` could never be removed again.
"""

import re
from functools import reduce
from typing import Any

from monok8s.kube.api import ApiFailure
from monok8s_pulumi.kube.access import connect

Object = dict[str, Any]
# What the plugin itself creates objects as. At its next update it makes all of this manager's fields its own.
_INHERITED = {"manager": "pulumi-kubernetes", "operation": "Update"}
_PLUGINS = re.compile(r"pulumi-kubernetes(-[0-9a-f]+)?")
_TRIES = 10


def _entries(metadata: Object) -> list[Object]:
    listed = metadata.get("managedFields") or []
    return [entry for entry in listed if _PLUGINS.fullmatch(entry.get("manager", "")) and not entry.get("subresource")]


def is_shared(metadata: Object) -> bool:
    return len(_entries(metadata)) > 1


def _union(one: Object, other: Object) -> Object:
    return {key: _union(one.get(key, {}), other.get(key, {})) for key in one | other}


def _united(live: Object) -> Object:
    ours = _entries(live["metadata"])
    one = ours[-1] | _INHERITED | {"fieldsV1": reduce(_union, (entry.get("fieldsV1", {}) for entry in ours))}
    others = [entry for entry in live["metadata"]["managedFields"] if entry not in ours]
    return live | {"metadata": live["metadata"] | {"managedFields": [*others, one]}}


def unite(access: str, api_version: str, kind: str, metadata: Object) -> None:
    """Gives the fields of all the plugin's managers to the one that updates the object next. No value changes."""
    api = connect(access)
    for tries_left in reversed(range(_TRIES)):
        try:
            for live in api.objects(api_version, kind, metadata.get("namespace", ""), metadata["name"], ""):
                if is_shared(live["metadata"]):
                    api.update(_united(live) | {"apiVersion": api_version, "kind": kind})
            return
        except ApiFailure as failure:
            # A controller may write the status between our read and our write.
            if not (failure.is_conflict and tries_left):
                raise
