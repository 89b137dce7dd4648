"""A MonoKSConfig as someone wrote it. Its values are read by the rules of cluster.env."""

import msgspec

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.model import clusterenv, names
from monok8s.model.nodeconfig import NodeConfig

KIND = "MonoKSConfig"


def parse(data: bytes, what: str) -> NodeConfig:
    """Empty means the default. A mistake never quotes a value, which may be a token."""
    document = documents.from_yaml(data, what, typed=False)
    head = {name.lower(): value for name, value in document.items()} if isinstance(document, dict) else {}
    if (str(head.get("apiversion")).lower(), str(head.get("kind")).lower()) != (names.API_VERSION, KIND.lower()):
        raise Failure(f"{what} is not a {KIND} of {names.API_VERSION}; `ctl create config` prints one")
    spec = clusterenv.Reader().checked(head.get("spec") or {}, NodeConfig, what, ("spec",))
    if all(value == {} for value in spec.values()):
        raise Failure(f"{what} sets nothing; give it at least spec.network.hostname and managementCIDR")
    return msgspec.convert(spec, NodeConfig)
