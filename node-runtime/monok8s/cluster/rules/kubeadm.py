"""Builds kubeadm's configuration and the kubelet's flags."""

import re
import shlex
from typing import Any

from monok8s.cluster.rules import cni, restore
from monok8s.cluster.rules.membership import Enrolment
from monok8s.etcd.rules import encryption
from monok8s.model import minors, names
from monok8s.model.flavor import Flavor
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import ReleaseInfo
from monok8s.model.versions import Version

Object = dict[str, Any]
_API = "kubeadm.k8s.io/v1beta4"


def node_labels(config: NodeConfig, release: ReleaseInfo) -> dict[str, str]:
    control = {names.NODE_CONTROL_LABEL: "true"} if config.enable_node_control else {}
    return {names.BOARD_LABEL: release.board.name} | control | cni.labels(config) | config.node_labels


def _ignored_preflight(release: ReleaseInfo) -> list[str]:
    """The checks to skip. A shared kernel hides its configuration and shows its host's swap and cores."""
    return ["SystemVerification", "Swap", "NumCPU"] if release.board.shared_kernel else []


def _taint(text: str) -> dict[str, str]:
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}


def taints(config: NodeConfig) -> list[dict[str, str]]:
    reserved = config.is_control_plane and not config.allow_scheduling_on_control_plane
    return list(map(_taint, [*config.node_taints, *[f"{names.CONTROL_PLANE_LABEL}:NoSchedule"] * reserved]))


def _labels_flag(config: NodeConfig, release: ReleaseInfo) -> str:
    return ",".join(f"{key}={value}" for key, value in node_labels(config, release).items())


def cri_socket(config: NodeConfig, release: ReleaseInfo) -> str:
    """The runtime's socket. Either flavor's default means this release's, so one cluster.env fits both."""
    given = config.container_runtime_endpoint.replace(":///var/run/", ":///run/")
    return release.flavor.cri_socket if given in ("", *(flavor.cri_socket for flavor in Flavor)) else given


def _registration(config: NodeConfig, release: ReleaseInfo, *, untainted: bool = False) -> Object:
    until_up = [] if config.is_control_plane or untainted else [_taint(f"{names.BOOTSTRAP_TAINT}:NoSchedule")]
    labels = _labels_flag(config, release)
    flags = {"hostname-override": config.name, "node-ip": config.node_ip, "node-labels": labels}
    return {
        "name": config.name,
        "criSocket": cri_socket(config, release),
        "imagePullPolicy": "IfNotPresent",
        "taints": [*taints(config), *until_up],
        "kubeletExtraArgs": [{"name": name, "value": value} for name, value in flags.items()],
        "ignorePreflightErrors": _ignored_preflight(release),
    }


def init_configuration(config: NodeConfig, release: ReleaseInfo) -> Object:
    return {
        "apiVersion": _API,
        "kind": "InitConfiguration",
        # kubeadm insists on a first token. Each worker gets its own when it joins.
        "bootstrapTokens": [{"ttl": "1s"}],
        "localAPIEndpoint": {"advertiseAddress": config.address, "bindPort": names.API_PORT},
        "nodeRegistration": _registration(config, release),
    }


def etcd_version(tag: str) -> Version:
    return Version.parse(tag.partition("-")[0])


def with_release(cluster: Object, release: ReleaseInfo, running_etcd: str) -> Object:
    """Sets a release's versions in a ClusterConfiguration. etcd's minor never drops: it would refuse the data."""
    etcd = release.images["etcd"].tag
    if etcd_version(running_etcd).series > etcd_version(etcd).series:
        etcd = running_etcd
    return cluster | {
        "kubernetesVersion": str(release.version),
        "etcd": {"local": cluster.get("etcd", {}).get("local", {}) | {"imageTag": etcd}},
        "dns": cluster.get("dns", {}) | {"imageTag": release.images["coredns"].tag},
    }


def init_documents(config: NodeConfig, release: ReleaseInfo) -> list[Object]:
    cluster = {
        "apiVersion": _API,
        "kind": "ClusterConfiguration",
        "clusterName": config.cluster_name,
        # Without it, no second control plane could ever join.
        "controlPlaneEndpoint": config.endpoint,
        "apiServer": {"certSANs": [config.address, *filter(None, [config.virtual_ip]), *config.subject_alt_names]},
        "networking": {
            "podSubnet": ",".join(config.pod_subnets),
            "serviceSubnet": ",".join(config.service_subnets),
            "dnsDomain": config.cluster_domain,
        },
    }
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "cgroupfs",
    }
    proxy: Object = {"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"}
    # Named, so that no upgrade changes it once Kubernetes has another default.
    proxy["mode"] = "iptables"
    if release.board.shared_kernel:
        proxy["conntrack"] = {"maxPerCore": 0}
    if config.kube_proxy_node_port_addresses:
        proxy["nodePortAddresses"] = list(config.kube_proxy_node_port_addresses)
    cluster = with_release(cluster, release, release.images["etcd"].tag)
    return [init_configuration(config, release), cluster, kubelet, proxy]


def new_cluster_documents(config: NodeConfig, release: ReleaseInfo) -> list[Object]:
    """With the defaults that a restore must not add, since its Secrets and pods were made without them."""
    own, cluster, kubelet, proxy = init_documents(config, release)
    return [own, restore.with_encryption(cluster, encryption.FILE), kubelet | {"seccompDefault": True}, proxy]


def join_documents(config: NodeConfig, release: ReleaseInfo, enrolment: Enrolment) -> list[Object]:
    token = {"apiServerEndpoint": config.endpoint, "token": enrolment.token, "caCertHashes": [enrolment.ca_cert_hash]}
    join = {
        "apiVersion": _API,
        "kind": "JoinConfiguration",
        "discovery": {"bootstrapToken": token},
        "nodeRegistration": _registration(config, release, untainted=enrolment.untainted),
    }
    if config.is_control_plane:
        local = {"advertiseAddress": config.address, "bindPort": names.API_PORT}
        key = enrolment.certificate_key or config.control_plane_cert_key
        join["controlPlane"] = {"localAPIEndpoint": local, "certificateKey": key}
    return [join]


def with_node_ip(flags: str, config: NodeConfig) -> str:
    return re.sub(r"--node-ip=[0-9a-f.:,]+", f"--node-ip={config.node_ip}", flags)


def with_labels(flags: list[str], config: NodeConfig, release: ReleaseInfo) -> list[str]:
    """Updates --node-labels, or a Node that registers again would get the labels that it joined with."""
    own = f"--node-labels={_labels_flag(config, release)}"
    return [own if flag.startswith("--node-labels=") else flag for flag in flags]


def kubelet_flags(flags_env: str, release: ReleaseInfo) -> list[str]:
    """The flags of kubeadm-flags.env that this release's kubelet takes."""
    flags = " ".join(shlex.split(flags_env.partition("KUBELET_KUBEADM_ARGS=")[2])).split()
    gone = {flag for minor in minors.up_to(release.version) for flag in minor.removed_flags.get("kubelet", "").split()}
    kept = [flag for flag in flags if flag.partition("=")[0] not in gone]
    # The lab's host may have swap, or the cgroups that a kubelet refuses from 1.35 on.
    return [*kept, "--fail-swap-on=false", "--fail-cgroupv1=false"] if release.board.shared_kernel else kept
