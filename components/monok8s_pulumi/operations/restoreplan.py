"""Reads a backup's snapshot, proves that its keys open it, and finds what a cluster needs to be formed from it."""

import base64
import hashlib
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import yaml
from cryptography import x509
from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.cluster.rules import restore as restoreconfig
from monok8s.cluster.rules.kubeadm import Object, etcd_version
from monok8s.etcd.rules import database as etcddb
from monok8s.etcd.rules.backups import PKI_FILES, Contents, ControlPlaneFiles
from monok8s.etcd.rules.bolt import Damaged
from monok8s.etcd.rules.controlplane_files import Extras, File
from monok8s.model import names
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.versions import Version
from monok8s_pulumi.device.backupfile import Backup
from monok8s_pulumi.kube import removednodes
from monok8s_pulumi.operations import encryption

log = logging.getLogger(__name__)
_Values = Mapping[str, bytes]
_REMOVED = f"/registry/validatingadmissionpolicies/{removednodes.PREFIX}"
_CHECKSUM = hashlib.sha256().digest_size


class Plan(NamedTuple):
    # With the keys and files that were seen to fit its snapshot.
    backup: Backup
    summary: etcddb.Summary
    # The snapshot's ClusterConfiguration, and then those of the kubelet and kube-proxy.
    configuration: list[Object]
    kube_proxy: bool
    # The Nodes that had been removed on its day, and that it does not let register.
    kept_out: frozenset[str]

    def __repr__(self) -> str:
        return "a plan"

    @property
    def extras(self) -> Extras:
        return self.backup.extras or Extras()

    @property
    def kept_configuration(self) -> list[Object]:
        cluster = restoreconfig.kept(self.configuration[0])
        if self.extras.encryption:
            cluster = restoreconfig.with_encryption(cluster, self.extras.encryption)
        return [cluster, *self.configuration[1:]]

    def contents(self, revision: int) -> Contents:
        configuration = self.kept_configuration
        return replace(self.backup.contents, configuration=configuration, kube_proxy=self.kube_proxy, revision=revision)

    def founder(self, control_planes: Sequence[str]) -> str:
        """The one that forms the cluster. kubeadm needs its Node before anything in the cluster can be changed."""
        if allowed := [name for name in control_planes if name not in self.kept_out]:
            return allowed[0]
        raise Failure(
            f"the snapshot's cluster had removed {', '.join(control_planes)}, and keeps such a Node out; use a later "
            "backup, or add a control plane of another name"
        )

    def require_fit(self, node: NodeConfig, version: Version) -> None:
        cluster = self.configuration[0]
        held = Version.parse(re.split("[-+]", str(cluster.get("kubernetesVersion")))[0])
        if not 0 <= version.minor - held.minor <= 1:
            raise Failure(
                f"the snapshot is of {held}, which {version} cannot open; restore it into a stack of that minor or "
                "the next"
            )
        for key, field, own in (
            ("domain", "dnsDomain", node.cluster_domain),
            ("podSubnet", "podSubnet", ",".join(node.pod_subnets)),
            ("serviceSubnet", "serviceSubnet", ",".join(node.service_subnets)),
        ):
            if (theirs := cluster.get("networking", {}).get(field)) and theirs != own:
                raise Failure(f"the snapshot's cluster.{key} is {theirs}, not {own}; restore it into a stack with that")

    def require_etcd(self, tag: str) -> None:
        if self.summary.series > etcd_version(tag).series:
            needed = "{}.{}".format(*self.summary.series)
            raise Failure(
                f"the snapshot is of etcd {needed}, which this release's etcd {etcd_version(tag)} cannot open; restore "
                f"it into a stack whose `version` has etcd {needed}"
            )


def _summary(snapshot: bytes) -> etcddb.Summary:
    try:
        checked = len(snapshot) % 512 == _CHECKSUM
        if checked and hashlib.sha256(memoryview(snapshot)[:-_CHECKSUM]).digest() != snapshot[-_CHECKSUM:]:
            raise Damaged
        summary = etcddb.summary(snapshot)
    except Damaged:
        raise Failure("the snapshot is cut off or damaged; use another") from None
    if not summary.holds_cluster:
        raise Failure("the snapshot is empty, or of a cluster that kubeadm did not form; use another")
    return summary


def _decrypted(stored: _Values, own: Extras, others: Sequence[Extras]) -> tuple[_Values, str, File | None]:
    """Also returns the EncryptionConfiguration that reads all of it, with its path."""
    encrypted = [key for key, value in stored.items() if value.startswith(encryption.PREFIX)]
    if not encrypted:
        return stored, own.encryption, own.files.get(own.encryption)
    fewest = encrypted
    for extras in (own, *others):
        for path in sorted(extras.files, key=lambda path: path != extras.encryption):
            if not (keys := encryption.keys_in(extras.files[path].content)):
                continue
            read = {key: plain for key, value in stored.items() if (plain := keys.read(key, value)) is not None}
            if not (unread := [key for key in stored if key not in read]):
                return read, path, extras.files[path]
            fewest = min(fewest, unread, key=len)
    raise Failure(
        f"the snapshot is encrypted, and no key of the backup or of a control plane reads {len(fewest)} of its "
        f"objects, such as {fewest[0][:200]!r}; put the EncryptionConfiguration of that day in /etc/kubernetes/pki on "
        "a control plane, and run this again"
    )


def _config_map(values: _Values, name: str) -> dict[str, str]:
    return etcddb.config_map(values.get(f"/registry/configmaps/{name}", b""))


def _document(values: _Values, name: str, key: str) -> Object:
    with suppress(yaml.YAMLError):
        if isinstance(found := yaml.safe_load(_config_map(values, f"kube-system/{name}").get(key, "")), dict):
            return found
    return {}


def _configuration(values: _Values) -> list[Object]:
    if not (cluster := _document(values, "kubeadm-config", restoreconfig.CLUSTER)):
        raise Failure("the snapshot's ConfigMap kubeadm-config cannot be read; use another snapshot")
    kubelet, proxy = _document(values, "kubelet-config", "kubelet"), _document(values, "kube-proxy", "config.conf")
    # Another distribution's are for its hosts.
    if kubelet.get("cgroupDriver") != "cgroupfs" or f"/registry/namespaces/{names.NAMESPACE}" not in values:
        return [cluster]
    # A restore may change the flavor.
    kubelet.pop("containerRuntimeEndpoint", None)
    return [cluster, *(document for document in (kubelet, proxy) if "kind" in document)]


def _public_keys(pem: bytes) -> list[object]:
    with suppress(ValueError):
        return [certificate.public_key() for certificate in x509.load_pem_x509_certificates(pem)]
    return []


def _is_its_ca(values: _Values, pki: Mapping[str, bytes]) -> bool:
    """The cluster publishes its CA in two places."""
    trusted = _public_keys(_config_map(values, "kube-system/kube-root-ca.crt").get("ca.crt", "").encode())
    info = _config_map(values, "kube-public/cluster-info").get("kubeconfig", "")
    for data in re.findall(r"certificate-authority-data: ((?:[A-Za-z0-9+/=]{4})+)", info):
        trusted += _public_keys(base64.b64decode(data))
    return pki.keys() >= set(PKI_FILES) and (not trusted or any(key in trusted for key in _public_keys(pki["ca.crt"])))


def examine(backup: Backup, held: Sequence[ControlPlaneFiles] = ()) -> Plan:
    """`held` is what the control planes have. It fills in what a backup or a snapshot of 3631a2f lacks."""
    summary = _summary(backup.snapshot)
    stored = etcddb.values(backup.snapshot)
    values, path, key = _decrypted(stored, backup.extras or Extras(), [each.extras for each in held])
    if any(value.startswith(encryption.KMS_PREFIX) for value in stored.values()):
        log.warning("warning: some objects are encrypted by a KMS plugin, so only that can tell whether they open")
    fitting = [each for each in held if _is_its_ca(values, each.pki)]
    if _is_its_ca(values, backup.pki):
        pki, extras = backup.pki, backup.extras or (fitting[0].extras if fitting else Extras())
    elif fitting:
        pki, extras = fitting[0].pki, fitting[0].extras
    else:
        raise Failure("the snapshot is of a cluster with another CA than the keys that come with it; use another")
    extras = replace(extras, encryption=path if key else "", files=extras.files | ({path: key} if key else {}))
    has_proxy = "/registry/daemonsets/kube-system/kube-proxy" in values
    kept_out = frozenset(name.removeprefix(_REMOVED) for name in values if name.startswith(_REMOVED))
    return Plan(Backup(backup.snapshot, pki, extras), summary, _configuration(values), has_proxy, kept_out)
