"""Keeps a removed device out of the cluster, since its kubelet's certificate cannot be revoked.

An admission policy does it, so it needs nothing of the device, whatever release that holds.
"""

import json
from http import HTTPStatus

from monok8s.kube.api import Api, ApiFailure, ApiUnavailable, Listing, Object
from monok8s.model.workloads import PART_OF

_GROUP = "admissionregistration.k8s.io/v1"
_POLICIES = Listing(f"/apis/{_GROUP}/validatingadmissionpolicies")
_BINDINGS = Listing(f"/apis/{_GROUP}/validatingadmissionpolicybindings")
PREFIX = "monok8s-removed-"
# With no Node it gets no pod and so no Secret, and with no new certificate its own expires.
_REFUSED = {"": "nodes", "certificates.k8s.io": "certificatesigningrequests", "coordination.k8s.io": "leases"}


def _objects(node: str) -> list[Object]:
    name = PREFIX + node
    head = {"apiVersion": _GROUP, "metadata": {"name": name, "labels": {PART_OF: "monok8s"}}}
    rules = [
        {"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [resource]}
        for group, resource in _REFUSED.items()
    ]
    way_back = f"list it in `devices` again, or run `kubectl delete validatingadmissionpolicy {name}`"
    validation = {
        "expression": f"request.userInfo.username != {json.dumps(f'system:node:{node}')}",
        "message": f"{node} was removed from this cluster; {way_back}",
        # A kubelet logs the message of any refusal but Forbidden.
        "reason": "Invalid",
    }
    policy = {"failurePolicy": "Fail", "matchConstraints": {"resourceRules": rules}, "validations": [validation]}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


def keep_out(api: Api, node: str) -> None:
    for manifest in _objects(node):
        api.apply(manifest, "monok8s")


def kept_out(api: Api) -> set[str]:
    found = (item["metadata"]["name"] for page in api.pages(_POLICIES) for item in page["items"] or ())
    return {name.removeprefix(PREFIX) for name in found if name.startswith(PREFIX)}


def let_in(api: Api, node: str) -> None:
    """The policy goes last, since it is how a run after one that was cut short knows what is left to do."""
    for listing in (_BINDINGS, _POLICIES):
        try:
            api.delete(listing, PREFIX + node)
        except ApiFailure as failure:
            if failure.code != HTTPStatus.NOT_FOUND or isinstance(failure, ApiUnavailable):
                raise
