"""Reads the cluster's version and checks this node's against it."""

import json
import logging

from monok8s.base import http
from monok8s.base.errors import Failure
from monok8s.cluster import kubeadm
from monok8s.cluster.rules import skew
from monok8s.model.versions import ReleaseId, Version
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)


def cluster_version(endpoint: str) -> Version | None:
    """Reads /version without verifying the server, since a new node has no CA yet. No credential is sent."""
    try:
        answer = http.ask(endpoint, None, "/version", timeout=3, tls=http.unverified(), limit=4096)
        reported = str(json.loads(answer.body)["gitVersion"])
        # Distributions add their own mark, as in v1.34.3+k3s1.
        return Version.parse(reported.partition("+")[0].partition("-")[0])
    except (*http.FAULTS, ValueError, LookupError, TypeError, Failure):
        return None


def fault(machine: Machine) -> str | None:
    config, member = machine.config, kubeadm.membership()
    if config.is_control_plane and member and member.formed:
        # Its own API server is not up yet, and another's may be a minor ahead in the middle of a rollout.
        cluster = ReleaseId.parse(member.kubeadm_release).version
    elif reported := cluster_version(config.endpoint):
        cluster = reported
    else:
        return f"the API server at {config.endpoint} does not report its version"
    return skew.fault(machine.release.version, cluster, control_plane=config.is_control_plane)


def check(machine: Machine) -> None:
    """Raises on a control plane with too much skew. A worker only warns, so that it can still be upgraded."""
    if found := fault(machine):
        if machine.config.is_control_plane:
            raise Failure(found)
        log.warning("warning: %s", found)
