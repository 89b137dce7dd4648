"""Moves a running cluster to another endpoint: the control planes first, and then each worker."""

import os

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.base.retry import once_reachable
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.steps.access import TOO_OLD
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT
from monok8s_pulumi.steps.requests import Endpoint, EndpointRequest


def apply(request: EndpointRequest) -> Endpoint:
    wanted, is_done = request.wanted, request.is_as_flashed
    if previous := os.environ.get(PREVIOUS_OUTPUT):
        last = documents.decode(previous, Endpoint, "the state")
        is_done = (last.endpoint, last.virtual_ip) == (wanted.endpoint, wanted.virtual_ip)
    # With nothing new for them, devices may be off.
    if is_done:
        return wanted
    devices = sorted(request.devices, key=lambda device: device.role != "control-plane")
    nodes = {NodeClient(request.keys, device.host): device.role for device in devices}
    for node in nodes:
        if not once_reachable(node.status, timeout=60).protocol:
            raise Failure(TOO_OLD.format(node.name, "endpoint"))
    for node in (node for node, role in nodes.items() if role == "control-plane"):
        node.use_endpoint(wanted.endpoint, wanted.virtual_ip, only_prepare=True)
    for node in nodes:
        node.use_endpoint(wanted.endpoint, wanted.virtual_ip)
    return wanted
