"""Takes a fresh node into a cluster: what it is to do, whether it may, and kubeadm."""

import logging

from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cluster import etcd_recovery, kubeadm, restore, skew, tokens
from monok8s.cluster.rules.join import Welcome
from monok8s.cluster.rules.membership import Action, Enrolment, classify, require_version
from monok8s.model import clusterenv
from monok8s.model.nodes import GUEST_LABEL
from monok8s.system.machine import Machine, change_cluster_env, own_config

log = logging.getLogger(__name__)


class Uninvited(Failure):
    """Not a fault: the node is waiting for a join token, or for its stack to enrol it."""


def check_cluster(machine: Machine, given: Enrolment) -> Welcome:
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


def adopt_settings(machine: Machine, welcome: Welcome, endpoint: str) -> bool:
    """Gives a guest what its cluster has decided. True if that is news, which the earlier steps must act on."""
    if GUEST_LABEL not in machine.config.node_labels:
        return False
    held = {key.name: clusterenv.text_of(machine.config, key) for key in clusterenv.all_keys()}
    if news := {key: value for key, value in welcome.settings(endpoint).items() if held[key] != value}:
        log.info("taking from the cluster: %s", ", ".join(map("=".join, news.items())))
        change_cluster_env(news)
    return bool(news)


def action(machine: Machine) -> Action:
    given = files.load(paths.ENROLMENT, Enrolment)
    return classify(
        machine.config,
        kubeadm.membership(),
        enrolled=given is not None,
        invited=bool(given and given.token),
        has_cluster_files=kubeadm.has_cluster_files(),
    )


def require_listed(_: Machine) -> None:
    if paths.RETIRED.exists():
        paths.ENROLMENT.unlink(missing_ok=True)
        raise Uninvited("this node was removed from its cluster; list it in `devices` again, or run `ctl reset`")


def enrolment(machine: Machine) -> Enrolment:
    """The stack's, or else what the configuration says."""
    config = machine.config
    own = Enrolment(token=config.bootstrap_token, ca_cert_hash=config.discovery_token_ca_cert_hash)
    given = files.load(paths.ENROLMENT, Enrolment)
    found = given if given and given.token else own
    return replace(found, endpoint=found.endpoint or config.endpoint)


def _keep(machine: Machine) -> None:
    """Every later boot reads the node's own file, and must find there what the cluster was entered with."""
    try:
        stored = own_config()
    except (Failure, OSError):
        files.write(paths.CLUSTER_ENV, clusterenv.render(machine.config), 0o600)
    else:
        change_cluster_env(clusterenv.differences(stored, machine.config))


def form_or_join(machine: Machine) -> None:
    match action(machine):
        case Action.WAIT:
            raise Uninvited(
                "this node has not been told to form or join a cluster; run `pulumi up`, or give it "
                "the three values of `monok8s join-token`"
            )
        case Action.INIT:
            require_version(machine.config, machine.release.version)
            _keep(machine)
            if (files.load(paths.ENROLMENT, Enrolment) or Enrolment()).restore:
                restore.form(machine)
            else:
                kubeadm.init(machine)
        case Action.JOIN:
            require_version(machine.config, machine.release.version)
            given = enrolment(machine)
            welcome = check_cluster(machine, given)
            if adopt_settings(machine, welcome, given.endpoint):
                raise Uninvited("cluster.env now has the cluster's settings; run the steps again")
            machine = machine._replace(config=replace(machine.config, api_server_endpoint=given.endpoint))
            skew.check(machine)
            _keep(machine)
            kubeadm.join(machine, replace(given, untainted=not welcome.has_monok8s))
        case Action.RESUME:
            etcd_recovery.ensure(machine)
            skew.check(machine)
    paths.ENROLMENT.unlink(missing_ok=True)
