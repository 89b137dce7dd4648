"""A MonoKSConfig as someone wrote it. Its values are read by the rules of cluster.env."""

import difflib
from collections.abc import Iterator

import msgspec

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.model import clusterenv, names
from monok8s.model.nodeconfig import NodeConfig

KIND = "MonoKSConfig"
_SECTIONS = ("network",)


def _flat(spec: object, above: str = "") -> Iterator[tuple[str, object]]:
    if not isinstance(spec, dict):
        raise ValueError(f"spec{'.' * bool(above)}{above.rstrip('.')} must be a map of keys and values")
    for name, value in spec.items():
        if not above and name.lower() in _SECTIONS:
            yield from _flat(value or {}, f"{name}.")
        else:
            yield above + name, value


def parse(data: bytes, what: str) -> NodeConfig:
    """Empty means the default. A mistake never quotes a value, which may be a token."""
    document = documents.from_yaml(data, what, typed=False)
    head = {name.lower(): value for name, value in document.items()} if isinstance(document, dict) else {}
    if (str(head.get("apiversion")).lower(), str(head.get("kind")).lower()) != (names.API_VERSION, KIND.lower()):
        raise Failure(f"{what} is not a {KIND} of {names.API_VERSION}; `ctl create config` prints one")
    known = {key.field: key for key in clusterenv.all_keys()}
    by_any_case = {field.lower(): key for field, key in known.items()}
    try:
        given = list(_flat(head.get("spec") or {}))
    except ValueError as error:
        raise Failure(f"{what}: {error}") from None
    values: dict[clusterenv.Key, object] = {}
    mistakes = []
    for field, value in given:
        if not (key := by_any_case.get(field.lower())):
            nearest = difflib.get_close_matches(field, known, n=1, cutoff=0)[0]
            mistakes.append(f"{what}: spec.{field[:60]} is not a field; did you mean {nearest}?")
        elif value:
            try:
                values[key] = clusterenv.value_of(key, value)
            except msgspec.ValidationError:
                mistakes.append(f"{what}: spec.{key.field} has a wrong value. {key.description}")
    if mistakes:
        raise Failure("\n".join(mistakes))
    if not values:
        raise Failure(f"{what} sets nothing; give it at least spec.network.hostname and managementCIDR")
    return clusterenv.assembled(values)
