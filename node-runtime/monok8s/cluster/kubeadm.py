"""Runs kubeadm to form, join and upgrade a cluster, and records what has finished."""

import json
import logging
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from msgspec.structs import replace

from monok8s.base import errors, files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run, run_logged, succeeds
from monok8s.base.retry import attempts, wait
from monok8s.cluster import encryptionkey
from monok8s.cluster.rules import kubeadm
from monok8s.cluster.rules.membership import Enrolment, Membership
from monok8s.etcd import client as etcd
from monok8s.etcd import controlplane_files
from monok8s.etcd.rules.controlplane_files import for_another_control_plane
from monok8s.kube import kubectl
from monok8s.model import crds, names
from monok8s.model.workloads import Object
from monok8s.runtime import runtimes
from monok8s.system import services
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
# Longer than all of kubeadm's own waits together, so that its message is the one that is seen.
_TIMEOUT = 1800
# The control plane already runs the new version, and the add-ons move last of all. The plan and the gate have done
# preflight's work; its test Job would wait in vain on a worker that lacks the new pause image.
_SKIPPED_IN_UPGRADE = ("preflight", "control-plane", "addon")
# Twice the time in which a cluster notices that a kubelet has gone.
_SAME_NAME_TIMEOUT = 100
_CONFIGURATION = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"


def _kubeadm(*arguments: str) -> None:
    run_logged("kubeadm", *arguments, timeout=_TIMEOUT)


def _kubeadm_as_node(machine: Machine, *arguments: str) -> None:
    """Runs kubeadm with the Node's name as the host name, which some releases before 1.35 use for it."""
    if machine.config.name == machine.config.network.hostname:
        _kubeadm(*arguments)
    else:
        rename = ("unshare", "--uts", "sh", "-c", 'busybox hostname "$0" && exec kubeadm "$@"', machine.config.name)
        run_logged(*rename, *arguments, timeout=_TIMEOUT)


@contextmanager
def _config_flag(documents: list[Object]) -> Iterator[str]:
    """Validates the documents and yields --config. The file is in memory and private: it may hold a token."""
    with tempfile.NamedTemporaryFile("w", dir=paths.RUN, suffix=".yaml") as file:
        yaml.safe_dump_all(documents, file)
        file.flush()
        # kubeadm itself only warns of a field that it does not know.
        run("kubeadm", "config", "validate", "--config", file.name)
        yield f"--config={file.name}"


def validate(documents: list[Object]) -> None:
    with _config_flag(documents):
        pass


def membership() -> Membership | None:
    return files.load(paths.MEMBERSHIP, Membership)


def _record(**releases: str) -> None:
    current = membership()
    assert current
    # kubeadm does not sync its files, and the record must not reach the disk before them.
    os.sync()
    files.save(paths.MEMBERSHIP, replace(current, **releases))


def has_cluster_files() -> bool:
    return paths.KUBELET_CONF.exists() or (paths.ETCD / "member").exists()


def kill_leftovers() -> None:
    """Kills any kubeadm that a killed `ctl init` has left, and removes its configuration file."""
    succeeds("pkill", "-KILL", "-x", "kubeadm")
    for file in paths.RUN.glob("tmp*.yaml"):
        file.unlink()


def leave_etcd(machine: Machine) -> None:
    _kubeadm_as_node(machine, "reset", "phase", "remove-etcd-member")
    # kubeadm only warns when it cannot, and empties the directory when it has.
    if (paths.ETCD / "member").exists() and not etcd.unready() and etcd.member_count() > 1:
        raise Failure("kubeadm has not removed this node's etcd member; see that the other control planes are up")


def _clear_attempt(machine: Machine, attempt: Membership) -> None:
    kill_leftovers()
    if attempt.joined and (paths.ETCD / "member").exists():
        # A second member that just disappeared would take the first one's quorum with it.
        services.start("kubelet")
        try:
            wait(etcd.unready, 120)
        except Failure:
            raise Failure(
                "an earlier join was cut short, and its etcd member does not start. Remove that member with "
                "`etcdctl member remove` on another control plane, and run `ctl reset --erase-etcd` here"
            ) from None
        leave_etcd(machine)
    services.stop("kubelet")
    runtimes.of(machine.release).remove_containers()
    socket = kubeadm.cri_socket(machine.config, machine.release)
    _kubeadm("reset", "--force", f"--cri-socket={socket}", "--skip-phases=remove-etcd-member")
    shutil.rmtree(paths.ETCD, ignore_errors=True)


def _begin(machine: Machine, *, joined: bool = False, foreign: bool = False) -> None:
    # An earlier attempt was cut short. A cluster that it formed was never handed to anyone.
    if attempt := membership():
        _clear_attempt(machine, attempt)
    role, name = machine.config.cluster_role, machine.config.name
    files.save(paths.MEMBERSHIP, Membership(role=role, node_name=name, joined=joined, foreign=foreign))
    paths.MANIFESTS.mkdir(exist_ok=True)


def _forbid_new_cluster() -> None:
    """Restarts etcd so that it can never form an empty cluster. The flag works only once it has data."""

    def missing() -> str | None:
        if not succeeds("pgrep", "--full", f"^etcd .*--data-dir={paths.ETCD} .*--initial-cluster-state=existing"):
            return "etcd has not restarted"
        kubectl.as_admin("get", "--raw", _CONFIGURATION)
        kubectl.as_admin("get", "--raw", "/readyz")
        return None

    if etcd.forbid_new_cluster():
        # Left to itself, the kubelet would first wait a minute for an API server that has no etcd.
        services.stop("kubelet")
        etcd.stop_with_api_server()
        services.start("kubelet")
        wait(missing, 300, quiet=True)


def init(machine: Machine) -> None:
    _begin(machine)
    encryptionkey.create()
    with _config_flag(kubeadm.new_cluster_documents(machine.config, machine.release)) as config:
        _kubeadm("init", config, "--skip-token-print", "--skip-phases=show-join-command")
    wait(encryptionkey.publish, 60, quiet=True)
    _forbid_new_cluster()
    _record(kubeadm_release=machine.release.id, addons_release=machine.release.id)


def _exists(*target: str) -> bool:
    return bool(kubectl.as_admin("get", *target, "--ignore-not-found", "--output=name"))


def _drop_restored_rollout() -> None:
    """Deletes the snapshot's OSUpgrade, or nodes would stage its old release over their fallback."""
    for (_, plural), which in ((crds.UPGRADE, names.STACK_UPGRADE), (crds.PROGRESS, "--all")):
        kind = f"{plural}.{names.GROUP}"
        if _exists("crd", kind):
            kubectl.as_admin("delete", kind, which, f"--namespace={names.NAMESPACE}", "--ignore-not-found")


def init_from_data(
    machine: Machine, documents: list[Object], place_data: Callable[[], object], *, kube_proxy: bool
) -> None:
    """Forms a cluster on the keys and the etcd data of an earlier one."""
    _begin(machine)
    place_data()
    skipped = ["show-join-command", "addon/coredns", *["addon/kube-proxy"] * (not kube_proxy)]
    documents[0]["nodeRegistration"]["ignorePreflightErrors"].append("DirAvailable--var-lib-etcd")
    with _config_flag(documents) as config:
        _kubeadm("init", config, "--skip-token-print", f"--skip-phases={','.join(skipped)}")
    _forbid_new_cluster()
    wait(_drop_restored_rollout, 60)
    wait(lambda: _move_coredns(machine), 60)
    _record(kubeadm_release=machine.release.id, addons_release=machine.release.id)


def join(machine: Machine, enrolment: Enrolment) -> None:
    for _ in attempts(_SAME_NAME_TIMEOUT, interval=10):
        _begin(machine, joined=machine.config.is_control_plane, foreign=enrolment.untainted)
        controlplane_files.place(enrolment.extras)
        try:
            with _config_flag(kubeadm.join_documents(machine.config, machine.release, enrolment)) as config:
                if machine.config.is_control_plane and not enrolment.certificate_key:
                    # No stack has brought the key of the Secrets, and the API server does not start without it.
                    for phase in ("download-certs", "kubeconfig"):
                        _kubeadm("join", "phase", "control-plane-prepare", phase, config)
                    wait(encryptionkey.fetch, 60)
                _kubeadm("join", config)
            break
        except CommandFailure as failure:
            # After a reset or an attempt that was cut short, the Node is this node's own and about to turn NotReady.
            if "already exists in the cluster" not in failure.output:
                raise
            log.info("waiting: the cluster still lists an earlier %s as Ready", machine.config.name)
    else:
        raise Failure(
            f"the cluster has another Node {machine.config.name}, which is Ready; give this node another name"
        )
    _record(kubeadm_release=machine.release.id)


def invite() -> Enrolment:
    """Creates a join token."""
    command = run("kubeadm", "token", "create", "--ttl=30m", "--print-join-command")
    if not (match := re.search(r"--token (\S+) --discovery-token-ca-cert-hash (\S+)", command)):
        raise Failure("kubeadm printed no join command")
    return Enrolment(token=match[1], ca_cert_hash=match[2])


def invite_control_plane(machine: Machine) -> Enrolment:
    """Creates a join token and uploads the CA keys, encrypted, for two hours. A later call replaces them."""
    key = secrets.token_hex(32)
    own, cluster = _with_cluster(machine, live_configuration())
    with _config_flag([own | {"certificateKey": key}, cluster]) as config:
        run("kubeadm", "init", "phase", "upload-certs", "--upload-certs", "--skip-certificate-key-print", config)
    return replace(invite(), certificate_key=key, extras=for_another_control_plane(controlplane_files.extras()))


def live_configuration() -> Object:
    stored = json.loads(kubectl.as_admin("get", "--raw", _CONFIGURATION))
    configuration: Object = yaml.safe_load(stored["data"]["ClusterConfiguration"])
    return configuration


def _with_cluster(machine: Machine, cluster: Object) -> list[Object]:
    return [kubeadm.init_configuration(machine.config, machine.release), cluster]


def configuration_of_node(machine: Machine) -> Object:
    """The cluster's configuration, with the versions that this node runs."""
    return kubeadm.with_release(live_configuration(), machine.release, etcd.manifest_tag())


def upload_configuration(machine: Machine, cluster: Object) -> None:
    with _config_flag(_with_cluster(machine, cluster)) as config:
        _kubeadm("init", "phase", "upload-config", "kubeadm", config)


def manifests(machine: Machine, cluster: Object) -> dict[str, Object]:
    """The static pods that kubeadm would write, by name."""
    with tempfile.TemporaryDirectory(dir=paths.RUN) as scratch, _config_flag(_with_cluster(machine, cluster)) as config:
        for phase in (("control-plane", "all"), ("etcd", "local")):
            run("env", f"KUBEADM_INIT_DRYRUN_DIR={scratch}", "kubeadm", "init", "phase", *phase, "--dry-run", config)
        return {file.stem: yaml.safe_load(file.read_bytes()) for file in Path(scratch).rglob("*.yaml")}


def serving_certificate(machine: Machine, cluster: Object) -> dict[str, str]:
    """A new key and certificate for the API server, by file name. They are not put in place."""
    with tempfile.TemporaryDirectory(dir=paths.RUN) as scratch:
        for name in ("ca.crt", "ca.key"):
            Path(scratch, name).symlink_to(paths.PKI / name)
        with _config_flag(_with_cluster(machine, cluster | {"certificatesDir": scratch})) as config:
            run("kubeadm", "init", "phase", "certs", "apiserver", config)
        return {name: Path(scratch, name).read_text() for name in ("apiserver.key", "apiserver.crt")}


def install_kube_proxy(machine: Machine, configuration: Object) -> None:
    default = kubeadm.init_documents(machine.config, machine.release)[-1]
    with _config_flag([*_with_cluster(machine, configuration_of_node(machine)), default | configuration]) as config:
        _kubeadm("init", "phase", "addon", "kube-proxy", config)


def write_etcd_manifest(machine: Machine, cluster: Object) -> None:
    # kubeadm writes that of a new cluster with this member alone.
    members = {name: value for name, value in etcd.flags().items() if name == "initial-cluster"}
    with _config_flag(_with_cluster(machine, cluster)) as config:
        _kubeadm("init", "phase", "etcd", "local", config)
    etcd.set_flags(members | etcd.NO_NEW_CLUSTER)


def write_control_plane_manifests(machine: Machine, cluster: Object) -> None:
    with _config_flag(_with_cluster(machine, cluster)) as config:
        _kubeadm("init", "phase", "control-plane", "all", config)


def renew_certificates(machine: Machine, cluster: Object) -> None:
    with _config_flag(_with_cluster(machine, cluster)) as config:
        _kubeadm("certs", "renew", "all", config)


def _has_upgraded(current: Membership, machine: Machine) -> bool:
    return current.kubeadm_release.startswith(f"{machine.release.version}+")


def upgrade_roles(machine: Machine) -> None:
    """Runs the slowest phase of `kubeadm upgrade apply`, which may precede the commit.

    It only binds the roles of joining nodes and of the API server. kubeadm runs it while other control planes still
    have the old minor, so the old slot can return after it. If it fails here, `finish_upgrade` repeats it.
    """
    if (current := membership()) and not _has_upgraded(current, machine):
        with errors.tolerating("upgrade kubeadm's roles before the commit"):
            _kubeadm_as_node(machine, "upgrade", "apply", "phase", "bootstrap-token", str(machine.release.version))
            paths.ROLES_UPGRADED.touch()


def finish_upgrade(machine: Machine) -> None:
    """Runs kubeadm's part of an upgrade, once for each release."""
    current, release = membership(), machine.release
    assert current
    if current.kubeadm_release == release.id:
        return
    if machine.config.is_control_plane:
        upload_configuration(machine, configuration_of_node(machine))
    if not _has_upgraded(current, machine):
        command, skipped = ["node"], list(_SKIPPED_IN_UPGRADE)
        if machine.config.is_control_plane:
            command = ["apply", str(release.version), "--yes"]
            # kubeadm limits itself to five requests a second, so nothing is done twice.
            skipped += ["upload-config/kubeadm", *["bootstrap-token"] * paths.ROLES_UPGRADED.exists()]
        _kubeadm_as_node(machine, "upgrade", *command, f"--skip-phases={','.join(skipped)}")
        shutil.rmtree(paths.KUBERNETES / "tmp", ignore_errors=True)
        services.restart("kubelet")
    _record(kubeadm_release=release.id)


def _move_coredns(machine: Machine) -> None:
    # kubeadm would migrate the Corefile, which it refuses for any CoreDNS that is newer than itself.
    coredns = ("deployment/coredns", "--namespace=kube-system")
    if _exists(*coredns):
        kubectl.as_admin("set", "image", *coredns, f"coredns={machine.release.images['coredns'].name}")


def move_addons(machine: Machine) -> None:
    # kubeadm would make it again, though the user has deleted it for a pod network that does its work.
    if _exists("daemonset/kube-proxy", "--namespace=kube-system"):
        _kubeadm_as_node(machine, "upgrade", "node", "phase", "addon", "kube-proxy")
    _move_coredns(machine)
    _record(addons_release=machine.release.id)
