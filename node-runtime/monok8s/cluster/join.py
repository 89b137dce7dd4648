"""Takes a fresh node into a cluster: what it is to do, whether it may, and kubeadm."""

from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cluster import arrival, etcd_recovery, kubeadm, restore, skew
from monok8s.cluster.rules.membership import Action, Enrolment, classify, require_version
from monok8s.model import clusterenv
from monok8s.system.machine import Machine, change_cluster_env, own_config


class Uninvited(Failure):
    """No fault: the node waits for a token, or for its stack's word."""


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
            welcome = arrival.checked(machine, given)
            if arrival.adopt(machine, welcome, given.endpoint):
                raise Uninvited("cluster.env now has the cluster's settings; run the steps again")
            machine = machine._replace(config=replace(machine.config, api_server_endpoint=given.endpoint))
            skew.check(machine)
            _keep(machine)
            kubeadm.join(machine, replace(given, untainted=not welcome.has_monok8s))
        case Action.RESUME:
            etcd_recovery.ensure(machine)
            skew.check(machine)
    paths.ENROLMENT.unlink(missing_ok=True)
