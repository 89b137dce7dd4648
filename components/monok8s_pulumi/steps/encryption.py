"""Encrypts the Secrets of a cluster that an earlier release has formed."""

import logging
import os

from monok8s.base.errors import Failure
from monok8s_pulumi.device import controlplanes, encryption
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT
from monok8s_pulumi.steps.requests import EncryptionRequest

log = logging.getLogger(__name__)


def apply(request: EncryptionRequest) -> str:
    nodes = [NodeClient(request.keys, device.host) for device in request.control_planes]
    said = controlplanes.statuses(nodes).values()
    answers = [status for status in said if not isinstance(status, Failure)]
    if not all(status.protocol for status in answers):
        return "not yet"
    # With nothing to do, a control plane may be off.
    if any(status.plain_secrets for status in answers) or not (answers or os.environ.get(PREVIOUS_OUTPUT)):
        log.info("%s", outcome := encryption.ensure(nodes))
        if outcome is encryption.Outcome.NOT_YET:
            return "not yet"
    return "done"
