"""Decides whether a node forms, joins or resumes a cluster, checks that it may, and runs kubeadm."""

import logging

from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cluster import etcd_recovery, kubeadm, restore, skew, tokens
from monok8s.cluster.rules.join import ClusterFacts
from monok8s.cluster.rules.membership import Action, Enrolment, classify, require_version
from monok8s.model import clusterenv
from monok8s.model.nodes import EXTERNAL_LABEL
from monok8s.system.machine import Machine, change_cluster_env, own_config

log = logging.getLogger(__name__)


class NotEnrolled(Failure):
    """Not a fault: the node is waiting for a join token, or for its stack to enrol it."""


def check_cluster(machine: Machine, given: Enrolment) -> ClusterFacts:
    """Checks the endpoint, the token and the CA hash, and that an external worker fits the cluster."""
    try:
        cluster = tokens.check(given.endpoint, given.token, given.ca_cert_hash, machine.config.name)
        if EXTERNAL_LABEL in machine.config.node_labels:
            cluster.require_compatible(machine.config, machine.release.version)
    except Failure:
        # Stop retrying these values, or their error would be reported for the stack's next ones.
        if (stored := files.load(paths.ENROLMENT, Enrolment)) and stored.token == given.token:
            paths.ENROLMENT.unlink(missing_ok=True)
        raise
    return cluster


def adopt_settings(machine: Machine, cluster: ClusterFacts, endpoint: str) -> bool:
    """Writes the cluster's subnets into an external worker's cluster.env. True if anything changed."""
    if EXTERNAL_LABEL not in machine.config.node_labels:
        return False
    current = {key.name: clusterenv.text_of(machine.config, key) for key in clusterenv.all_keys()}
    if changes := {key: value for key, value in cluster.settings(endpoint).items() if current[key] != value}:
        log.info("taking from the cluster: %s", ", ".join(map("=".join, changes.items())))
        change_cluster_env(changes)
    return bool(changes)


def action(machine: Machine) -> Action:
    given = files.load(paths.ENROLMENT, Enrolment)
    return classify(
        machine.config,
        kubeadm.membership(),
        enrolled=given is not None,
        invited=bool(given and given.token),
        has_cluster_files=kubeadm.has_cluster_files(),
    )


def require_not_retired(_: Machine) -> None:
    """Raises if the node was removed from its stack."""
    if paths.RETIRED.exists():
        paths.ENROLMENT.unlink(missing_ok=True)
        raise NotEnrolled("this node was removed from its cluster; list it in `devices` again, or run `ctl reset`")


def enrolment(machine: Machine) -> Enrolment:
    """The join values from the stack, or else from the node's configuration."""
    config = machine.config
    own = Enrolment(token=config.bootstrap_token, ca_cert_hash=config.discovery_token_ca_cert_hash)
    given = files.load(paths.ENROLMENT, Enrolment)
    found = given if given and given.token else own
    return replace(found, endpoint=found.endpoint or config.endpoint)


def _save_config(machine: Machine) -> None:
    """Stores the configuration that the node joins with in cluster.env, which every later boot reads."""
    try:
        stored = own_config()
    except (Failure, OSError):
        files.write(paths.CLUSTER_ENV, clusterenv.render(machine.config), 0o600)
    else:
        change_cluster_env(clusterenv.differences(stored, machine.config))


def form_or_join(machine: Machine) -> None:
    match action(machine):
        case Action.WAIT:
            raise NotEnrolled(
                "this node has not been told to form or join a cluster; run `pulumi up`, or give it "
                "the three values of `monok8s join-token`"
            )
        case Action.INIT:
            require_version(machine.config, machine.release.version)
            _save_config(machine)
            if (files.load(paths.ENROLMENT, Enrolment) or Enrolment()).restore:
                restore.form(machine)
            else:
                kubeadm.init(machine)
        case Action.JOIN:
            require_version(machine.config, machine.release.version)
            given = enrolment(machine)
            cluster = check_cluster(machine, given)
            if adopt_settings(machine, cluster, given.endpoint):
                raise NotEnrolled("cluster.env now has the cluster's settings; run the steps again")
            machine = machine._replace(config=replace(machine.config, api_server_endpoint=given.endpoint))
            skew.check(machine)
            _save_config(machine)
            kubeadm.join(machine, replace(given, untainted=not cluster.has_monok8s))
        case Action.RESUME:
            etcd_recovery.ensure(machine)
            skew.check(machine)
    paths.ENROLMENT.unlink(missing_ok=True)
