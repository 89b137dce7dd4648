"""Checks that a request for a kubelet's serving certificate asks for that node's own names, and nothing else.

A node has no X.509 library. The reader here takes the one shape that a kubelet sends, so what it accepts cannot mean
more to the signer than it does here. The API server has checked the request's signature.
"""

import base64
import re
from collections.abc import Callable, Collection, Mapping
from ipaddress import ip_address
from typing import NamedTuple

from monok8s.cluster.rules.certificates import der_elements
from monok8s.model.nodes import Node, Object

_USER, _GROUP = "system:node:", "system:nodes"
_USAGES = {"digital signature", "key encipherment", "server auth"}
_PEM = re.compile(rb"-----BEGIN CERTIFICATE REQUEST-----\n([A-Za-z0-9+/=\n]+)-----END CERTIFICATE REQUEST-----\n?")
# DER's tags.
_INTEGER, _BITS, _OCTETS, _OID, _UTF8, _PRINTABLE, _SEQUENCE, _SET = 0x02, 0x03, 0x04, 0x06, 0x0C, 0x13, 0x30, 0x31
_ATTRIBUTES, _DNS_NAME, _IP_ADDRESS = 0xA0, 0x82, 0x87
_COMMON_NAME, _ORGANIZATION, _ALT_NAMES, _EXTENSIONS = map(
    bytes.fromhex, ("550403", "55040a", "551d11", "2a864886f70d01090e")
)


class _Request(NamedTuple):
    subject: list[tuple[bytes, str]]
    dns_names: set[str]
    addresses: set[str]


def _exactly(data: bytes, *tags: int) -> list[bytes]:
    found = list(der_elements(data))
    if tuple(tag for tag, _, _ in found) != tags:
        raise ValueError
    return [content for _, content, _ in found]


def _only(data: bytes, oid: bytes, tag: int) -> bytes:
    """The value of a list's one entry, which must be of that kind."""
    found, value = _exactly(_exactly(data, _SEQUENCE)[0], _OID, tag)
    if found != oid:
        raise ValueError
    return value


def _subject_part(data: bytes) -> tuple[bytes, str]:
    (kind, oid, _), (tag, text, _) = der_elements(_exactly(data, _SEQUENCE)[0])
    if kind != _OID or tag not in (_UTF8, _PRINTABLE):
        raise ValueError
    return oid, text.decode("ascii")


def _read(request: str) -> _Request:
    """Parses a PEM request as a kubelet sends it. Raises ValueError for any other shape."""
    if not (pem := _PEM.fullmatch(base64.b64decode(request))):
        raise ValueError
    (whole,) = _exactly(base64.b64decode(pem[1].replace(b"\n", b""), validate=True), _SEQUENCE)
    signed, _, _ = _exactly(whole, _SEQUENCE, _SEQUENCE, _BITS)
    _, subject, _, attributes = _exactly(signed, _INTEGER, _SEQUENCE, _SEQUENCE, _ATTRIBUTES)
    (extensions,) = _exactly(_only(attributes, _EXTENSIONS, _SET), _SEQUENCE)
    (listed,) = _exactly(_only(extensions, _ALT_NAMES, _OCTETS), _SEQUENCE)
    alt_names = [(tag, content) for tag, content, _ in der_elements(listed)]
    if not alt_names or any(tag not in (_DNS_NAME, _IP_ADDRESS) for tag, _ in alt_names):
        raise ValueError
    return _Request(
        sorted(map(_subject_part, _exactly(subject, _SET, _SET))),
        {name.decode("ascii") for tag, name in alt_names if tag == _DNS_NAME},
        {str(ip_address(address)) for tag, address in alt_names if tag == _IP_ADDRESS},
    )


def is_pending(request: Object) -> bool:
    return not request.get("status", {}).get("conditions")


def objection(spec: Object, nodes: Mapping[str, Node], api_names: Callable[[], Collection[str]]) -> str:
    """Why the request may not be approved, or empty. `api_names` returns the API server's certificate names."""
    user = spec.get("username", "")
    node = nodes.get(user.removeprefix(_USER)) if user.startswith(_USER) and _GROUP in spec.get("groups", ()) else None
    if not node or not node.release:
        return f"{user} is not a monok8s node of this cluster"
    if "server auth" not in spec.get("usages", ()) or not _USAGES.issuperset(spec["usages"]):
        return "its usages are not those of a server"
    try:
        asked = _read(spec["request"])
    except ValueError:
        return "it is not in the form that a kubelet sends"
    if asked.subject != [(_COMMON_NAME, user), (_ORGANIZATION, _GROUP)]:
        return f"its subject is not {user}"
    # A kubelet reports its own addresses, so they do not count where someone else has them too.
    others = {address for other in nodes.values() if other is not node for address in other.addresses}
    foreign = (asked.dns_names - {node.name}) | (asked.addresses - (set(node.addresses) - others))
    # With a name of the API server's, the certificate would pass for that server. A control plane has the CA anyway.
    if not foreign and not node.control_plane:
        foreign = (asked.dns_names | asked.addresses) & set(api_names())
    return f"it asks for {sorted(foreign)}, which {node.name} does not own" if foreign else ""
