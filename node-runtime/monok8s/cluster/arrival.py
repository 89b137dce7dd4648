"""A worker's last moments before `kubeadm join`."""

import logging

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cluster import tokens
from monok8s.cluster.rules.join import Welcome
from monok8s.cluster.rules.membership import Enrolment
from monok8s.model import clusterenv
from monok8s.model.nodes import GUEST_LABEL
from monok8s.system.machine import Machine, change_cluster_env

log = logging.getLogger(__name__)


def checked(machine: Machine, given: Enrolment) -> Welcome:
    try:
        welcome = tokens.check(given.endpoint, given.token, given.ca_cert_hash, machine.config.name)
        if GUEST_LABEL in machine.config.node_labels:
            welcome.refuse_misfit(machine.config, machine.release.version)
    except Failure:
        # A retry that was still busy with these values would be taken for the answer to the stack's next ones.
        if (stored := files.load(paths.ENROLMENT, Enrolment)) and stored.token == given.token:
            paths.ENROLMENT.unlink(missing_ok=True)
        raise
    return welcome


def adopt(machine: Machine, welcome: Welcome, endpoint: str) -> bool:
    """Gives a guest what its cluster has decided. True if that is news, which the earlier steps must act on."""
    if GUEST_LABEL not in machine.config.node_labels:
        return False
    held = {key.name: clusterenv.text_of(machine.config, key) for key in clusterenv.all_keys()}
    if news := {key: value for key, value in welcome.settings(endpoint).items() if held[key] != value}:
        log.info("taking from the cluster: %s", ", ".join(map("=".join, news.items())))
        change_cluster_env(news)
    return bool(news)
