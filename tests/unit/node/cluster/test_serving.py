import base64
import random

import pytest
from cryptography import x509

from monok8s.cluster.rules import serving
from monok8s.model.nodes import Node
from monok8s.model.versions import ReleaseId
from support.csr import USAGES, alt_names, request

RELEASE = ReleaseId.parse("v1.34.3+00000000")
PLANE = {"node-role.kubernetes.io/control-plane": ""}
NODES = {
    "cp1": Node(name="cp1", release=RELEASE, labels=PLANE, addresses=("192.0.2.1",)),
    "w1": Node(name="w1", release=RELEASE, addresses=("192.0.2.2", "2001:db8::2")),
    "greedy": Node(name="greedy", release=RELEASE, addresses=("192.0.2.3", "192.0.2.9", "10.96.0.1")),
    "foreign": Node(name="foreign", addresses=("192.0.2.9",)),
    "kubernetes": Node(name="kubernetes", release=RELEASE),
}
OWN = alt_names("w1", "192.0.2.2", "2001:db8::2")


def objection(node="w1", names=OWN, asked=None, **changes):
    spec = {"username": f"system:node:{node}", "groups": ["system:nodes"], "usages": USAGES}
    spec |= {"request": asked or request(node, names)} | changes
    return serving.objection(spec, NODES, lambda: {"kubernetes", "10.96.0.1", "cp1", "192.0.2.1"})


def test_a_node_gets_its_own_name_and_addresses():
    assert (objection(), objection("cp1", alt_names("cp1", "192.0.2.1"))) == ("", "")


@pytest.mark.parametrize(
    ("node", "name"),
    [
        *(("w1", name) for name in ("cp1", "w1.example", "*", "192.0.2.1", "192.0.2.77")),
        ("greedy", "192.0.2.9"),
        ("greedy", "10.96.0.1"),
        ("kubernetes", "kubernetes"),
    ],
)
def test_and_no_other_even_if_it_reports_that_as_its_own(node, name):
    assert f"it asks for ['{name}']" in objection(node, alt_names(node, name))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"username": "w1"}, "not a monok8s node"),
        ({"groups": ["system:authenticated"]}, "not a monok8s node"),
        ({"node": "gone"}, "not a monok8s node"),
        ({"node": "foreign", "names": alt_names("foreign")}, "not a monok8s node"),
        ({"usages": [*USAGES, "client auth"]}, "usages"),
        ({"usages": ["digital signature"]}, "usages"),
        ({"asked": request("cp1", OWN)}, "subject"),
        ({"asked": request("w1", OWN, "CN=system:node:w1,O=system:masters")}, "subject"),
        ({"asked": request("w1", OWN, "CN=system:node:w1,O=system:nodes,O=system:masters")}, "form"),
        ({"asked": request("w1", OWN, extensions=[x509.BasicConstraints(ca=True, path_length=None)])}, "form"),
        ({"names": [*OWN, x509.UniformResourceIdentifier("spiffe://w1")]}, "form"),
        ({"asked": base64.b64encode(base64.b64decode(request("w1", OWN)) * 2).decode()}, "form"),
    ],
)
def test_any_other_request_stays_pending(changes, cause):
    assert cause in objection(**changes)


def test_a_damaged_request_is_an_objection_or_still_asks_for_the_same_names():
    first, *lines, last = base64.b64decode(request("w1", OWN)).splitlines()
    der, noise, objections = base64.b64decode(b"".join(lines)), random.Random(1), 0
    for at in range(len(der)):
        for damaged in (der[:at], der[:at] + noise.randbytes(1) + der[at + 1 :]):
            pem = b"\n".join([first, base64.b64encode(damaged), last, b""])
            if objection(asked=base64.b64encode(pem).decode()):
                objections += 1
            else:
                assert b"system:node:w1" in damaged and bytes([0x82, 2]) + b"w1" in damaged
    assert objections > len(der)
