"""Every file that monok8s keeps on `data`, and what is done when it is damaged.

A new file must join `checked` or `unchecked`: tests/unit/node/init/test_data_files.py fails until it does.
"""

import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from monok8s.base import documents, envfile, files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run
from monok8s.cluster import kubelet_recovery
from monok8s.cluster.kubeproxy import KubeProxy
from monok8s.cluster.rules.membership import Membership
from monok8s.config import localdns, nodespec
from monok8s.config.rules.settings import History, Order
from monok8s.config.sections import controlplane
from monok8s.etcd.rules import encryption
from monok8s.etcd.rules.backups import Schedule
from monok8s.init.rules import integrity
from monok8s.install import seed
from monok8s.model import clusterenv, names
from monok8s.release.rules.manifest import Catalog
from monok8s.runtime.rules.loaded import LoadedImages
from monok8s.system.machine import own_config, own_release
from monok8s.system.rules.network import Routes
from monok8s.upgrade.host import journal, migrations
from monok8s.upgrade.rules.journal import Journal

_REINSTALL = "raise the device's `generation` to reinstall it"
_REINSTALL_OR_RESTORE = f"{_REINSTALL}, or run `monok8s restore` if it is the only control plane"
_KEY_PAIRS = (
    *("ca", "apiserver", "apiserver-etcd-client", "apiserver-kubelet-client", "front-proxy-ca", "front-proxy-client"),
    *("etcd/ca", "etcd/server", "etcd/peer", "etcd/healthcheck-client"),
)


class DataFile(NamedTuple):
    path: Path
    is_intact: integrity.Check
    # A second copy is kept, and is the first choice for a repair.
    copied: bool = False
    # The second choice. It takes the damaged bytes, and returns new ones, or None to remove the file. It raises a
    # Failure if the file has to stay as it is.
    rebuild: Callable[[bytes], bytes | None] | None = None
    # What is left to do where neither works.
    fix: str = _REINSTALL
    mode: int = 0o644
    # It counts as damaged when it is missing.
    required: bool = False
    # A person or another program may be writing it, so only a boot and `ctl repair` repair it.
    only_at_boot: bool = False

    @property
    def is_cache(self) -> bool:
        return self.rebuild is not None and not self.copied


def _remove(_: bytes) -> None:
    """Removes the file, which is made again when it is next needed."""


def _is_host_key(content: bytes, _: bytes) -> bool:
    """Checks the key. Only a signature shows that the private half still belongs to the public one."""
    with tempfile.TemporaryDirectory(dir=paths.RUN) as scratch:
        key, signature = Path(scratch, "key"), Path(scratch, "signature")
        files.write(key, content, 0o600)
        try:
            files.write(signature, run("ssh-keygen", "-Y", "sign", "-n", "check", "-f", key))
            run("ssh-keygen", "-Y", "check-novalidate", "-n", "check", "-s", signature)
        except CommandFailure:
            return False
    return True


def _is_cluster_env(content: bytes, copy: bytes) -> bool:
    if not integrity.cluster_env(content, copy):
        return False
    if copy or "MKS_MGMT_ADDRESS" in envfile.read(content, ""):
        return True
    # It was truncated, unless the default address is really this node's.
    flashed = seed.read()
    return not flashed or flashed.address == clusterenv.parse_stored(content, "").network.management_cidr


def _flashed_host_key(_: bytes) -> bytes:
    if not (flashed := seed.read()):
        raise Failure("the boot partition has no seed")
    return flashed.host_key.encode()


def _flashed_access_key(damaged: bytes) -> bytes:
    """The stack's key and the lines that have survived. The seed's other keys may have been revoked since."""
    if not (flashed := seed.read()):
        raise Failure("the boot partition has no seed")
    survivors = filter(integrity.public_key, integrity.key_lines(damaged))
    return b"".join(
        line + b"\n" for line in dict.fromkeys([flashed.authorized_key.encode().splitlines()[0], *survivors])
    )


def _new_machine_id(_: bytes) -> bytes:
    return uuid.uuid4().hex.encode() + b"\n"


def _remove_journal(_: bytes) -> None:
    # Without its journal a trial would pass for an ordinary boot, and upgrade the cluster from an uncommitted slot.
    if paths.ON_TRIAL.exists():
        raise Failure("this boot is a trial")


def _membership_from_files(_: bytes) -> bytes | None:
    """Counts a node with a kubeconfig as a member, so that nothing clears its etcd away as an unfinished attempt."""
    if not paths.KUBELET_CONF.exists():
        return None
    config, upgrade = own_config(), journal.read()
    release = upgrade.from_release if upgrade and upgrade.is_open else own_release().id
    return documents.encode(Membership(role=config.cluster_role, node_name=config.name, kubeadm_release=release))


def _remove_serving_pair(_: bytes) -> None:
    """Removes both halves. The kubelet signs itself a new certificate if it finds neither half."""
    for suffix in (".crt", ".key"):
        paths.KUBELET_SERVER.with_suffix(suffix).unlink(missing_ok=True)


def _own() -> list[DataFile]:
    document, secret = integrity.document, 0o600
    return [
        DataFile(paths.HOST_KEY, _is_host_key, True, _flashed_host_key, mode=secret, required=True),
        DataFile(
            paths.AUTHORIZED_KEYS, integrity.authorized_keys, True, _flashed_access_key, mode=secret, required=True
        ),
        DataFile(
            paths.CLUSTER_ENV,
            _is_cluster_env,
            copied=True,
            fix=f"correct it on the node, or {_REINSTALL}",
            mode=secret,
            required=True,
            only_at_boot=True,
        ),
        DataFile(
            paths.RELEASE_KEY,
            integrity.release_key,
            copied=True,
            fix=f"copy it from another node, or {_REINSTALL}",
            required=True,
        ),
        DataFile(paths.MACHINE_ID, integrity.matching(rb"[0-9a-f]{32}\n?"), True, _new_machine_id),
        DataFile(paths.DATA_FORMAT, integrity.matching(rb"[0-9]+\n"), rebuild=lambda _: b"1\n"),
        # Before the membership, which is rebuilt from it.
        DataFile(paths.JOURNAL, document(Journal), True, _remove_journal, "wait until this trial has been rolled back"),
        DataFile(paths.MEMBERSHIP, document(Membership), True, _membership_from_files),
        DataFile(paths.MIGRATIONS_DONE, document(migrations.Done), True, _remove),
        DataFile(paths.REPOSITORY / names.CATALOG, document(Catalog), True, _remove),
        DataFile(
            paths.BACKUP_SCHEDULE,
            document(Schedule),
            copied=True,
            fix="remove it for the default schedule, or change `cluster.backups` and run `pulumi up`",
        ),
        DataFile(
            nodespec.STORED,
            document(Order),
            copied=True,
            fix="run `pulumi up` or `ctl settings apply`, or remove it if the node has no settings",
            mode=secret,
            only_at_boot=True,
        ),
        DataFile(
            paths.ENCRYPTION,
            encryption.is_intact,
            copied=True,
            fix="copy it from another control plane, or run `monok8s restore`",
            mode=secret,
            only_at_boot=True,
        ),
        DataFile(paths.CNI_CONFIG, integrity.yaml_with("plugins"), True, _remove),
        DataFile(paths.ROUTES, document(Routes), rebuild=_remove),
        DataFile(paths.LOADED_IMAGES, document(LoadedImages), True, _remove),
        DataFile(paths.CONTROL_PLANES, document(kubelet_recovery.ControlPlanes), rebuild=_remove),
        DataFile(nodespec.HISTORY, document(History), rebuild=_remove),
        DataFile(paths.SETTINGS_UNDO, document(controlplane.Change), rebuild=_remove),
        DataFile(paths.KUBE_PROXY_UNDO, document(KubeProxy), rebuild=_remove),
        DataFile(paths.SAVED_TIME, integrity.matching(rb"[0-9]{10}\n"), rebuild=_remove),
    ]


def _of_kubernetes() -> list[DataFile]:
    """kubeadm and the kubelet write these. A copy could be of another cluster or version, so they are only reported."""
    pem = [paths.PKI / f"{pair}.{half}" for pair in _KEY_PAIRS for half in ("crt", "key")]
    kubeconfigs = ("admin", "super-admin", "controller-manager", "scheduler", "kubelet")
    static_pods = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
    checks = {
        **dict.fromkeys([*pem, paths.PKI / "sa.key", paths.PKI / "sa.pub", paths.KUBELET_CLIENT], integrity.pem),
        **{paths.KUBERNETES / f"{name}.conf": integrity.kubeconfig for name in kubeconfigs},
        **{paths.MANIFESTS / f"{name}.yaml": integrity.yaml_with("spec.volumes") for name in static_pods},
        paths.KUBELET / "config.yaml": integrity.yaml_with("kind", "staticPodPath"),
        paths.KUBELET / "kubeadm-flags.env": integrity.matching(rb'(?s).*KUBELET_KUBEADM_ARGS="[ -~]*"\s*'),
    }
    serving = [paths.KUBELET_SERVER.with_suffix(suffix) for suffix in (".crt", ".key")]
    return [
        *(DataFile(path, check, fix=_REINSTALL_OR_RESTORE) for path, check in checks.items()),
        *(DataFile(path, integrity.pem, rebuild=_remove_serving_pair, only_at_boot=True) for path in serving),
        DataFile(paths.KUBELET_SIGNED_SERVER, integrity.pem, rebuild=_remove, only_at_boot=True),
    ]


def checked() -> list[DataFile]:
    return [*_own(), *_of_kubernetes()]


def unchecked() -> dict[Path, str]:
    """Files and whole directories whose damage needs no check here, each with the reason."""
    markers = (paths.HOLD, paths.RETIRED, paths.HAS_POLICIES)
    of_kubeadm = (paths.KUBERNETES / "tmp", paths.KUBERNETES / "bootstrap-kubelet.conf")
    of_runtime = ("containerd", "containers", "cni")
    return {
        **dict.fromkeys(markers, "only its presence counts"),
        **dict.fromkeys(of_kubeadm, "kubeadm writes it anew for each run"),
        **{Path("/var/lib") / name: "the step `runtime` says what to do if it cannot start" for name in of_runtime},
        paths.KUBERNETES / "files": "the repair of drift compares them with the node settings",
        paths.PKI / "etcd/files": "the repair of drift compares them with the node settings",
        paths.CNI_PLUGINS: "our plugins are in the root, and a pod network installs its own at each start",
        paths.KNOWN_NODES: "the release repository ignores a damaged one, and writes it again",
        paths.PAUSE_AT: "it is ignored unless it names a step",
        paths.LOGS: "logs are only read by people",
        paths.POD_LOGS: "logs are only read by people",
        paths.STATE / "data-repairs": "e2fsck's notes are only read by people",
        paths.DAMAGED: "damaged files are only read by people",
        paths.COPIES: "a copy is checked before it is used, and replaced from an intact file",
        paths.UPGRADE_DIRECTORY: "a trial that cannot use it is rolled back and checked, and staging clears it",
        paths.RESTORE: "it is checked as it is staged, and each restore stages it anew",
        paths.BACKUPS: "a snapshot is checked before it is restored",
        paths.SEALED: "a backup is checked as it is opened, and the next snapshot replaces it",
        paths.VOLUMES: "it holds only mount points",
        paths.LOCAL_PATH: "it holds the volumes of pods, which only they can judge",
        paths.IMAGE_TRANSFER: "each transfer clears it",
        paths.DOWNLOADS: "an image is compared with its checksum, and fetched again",
        paths.REPOSITORY: "a bundle is checked by its signature and hashes before it is used",
        localdns.PROGRAMS: "a program is compared with its checksum, and unpacked again",
        paths.ETCD: "etcd checks its own data, and status shows a member that is down",
    }
