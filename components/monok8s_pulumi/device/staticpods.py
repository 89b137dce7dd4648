"""What was typed into a control plane's static pod manifests, which every upgrade writes anew from kubeadm-config."""

from pathlib import Path
from typing import Any

import yaml

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s.model.versions import Version
from monok8s_pulumi.device.client import NodeClient

Object = dict[str, Any]
_COMPONENTS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
# They depend on how the member came to its cluster, and count only at its first start.
_OF_THE_JOIN = {"--initial-cluster", "--initial-cluster-state"}
_PRINT = r"""-exec sh -c 'printf "\n---\n"; cat "$1"' sh {} \;"""
# The node's own kubeadm knows its defaults.
_RENDER = f"""set -e
d=$(mktemp -d)
trap 'rm -rf "$d"' EXIT
cat >"$d/config"
for phase in 'control-plane all' 'etcd local'; do
    KUBEADM_INIT_DRYRUN_DIR="$d" kubeadm init phase $phase --dry-run --config="$d/config" >/dev/null
done
find "$d" -name '*.yaml' {_PRINT}
"""


def _containers(text: bytes) -> dict[str, Object]:
    try:
        found = (each for pod in yaml.safe_load_all(text) if pod for each in pod["spec"]["containers"])
        return {container["name"]: container for container in found}
    except (yaml.YAMLError, LookupError, TypeError):
        # The cause could quote a secret.
        raise Failure("a static pod's manifest is not a Pod in YAML") from None


def _settings(container: Object) -> dict[str, str]:
    """Each with a name that holds no value, since a value may be a secret."""
    words = [str(word) for word in (*(container.get("command") or ()), *(container.get("args") or ()))]
    flags = {word: word.replace("=", " ").split()[0] for word in words if word.startswith("-")}
    mounts = {mount["mountPath"]: f"the mount {mount['mountPath']}" for mount in container.get("volumeMounts") or ()}
    return {word: name for word, name in flags.items() if name not in _OF_THE_JOIN} | mounts


def edits(
    client: NodeClient, node: Node, version: Version, cluster: Object, directory: Path = paths.MANIFESTS
) -> dict[str, list[str]]:
    """By component, the flags and mounts that kubeadm would not write. `version` is the node's."""
    files = " -o ".join(f"-name {component}.yaml" for component in _COMPONENTS)
    live = _containers(client.ssh.run("sh", "-c", f'find "$0" \\( {files} \\) {_PRINT}', str(directory)))
    # A rollout may have moved kubeadm-config ahead of this node, and the default flags depend on the versions.
    cluster = cluster | {"kubernetesVersion": str(version)}
    if "etcd" in live:
        tag = {"imageTag": live["etcd"]["image"].rpartition(":")[2]}
        cluster["etcd"] = {"local": cluster.get("etcd", {}).get("local", {}) | tag}
    own = {
        "apiVersion": cluster.get("apiVersion"),
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": node.address, "bindPort": names.API_PORT},
        "nodeRegistration": {"name": node.name, "criSocket": "unix:///unused"},
    }
    rendered = _containers(client.ssh.run("sh", "-c", _RENDER, then=[yaml.safe_dump_all([own, cluster]).encode()]))
    found = {}
    for component in sorted(live.keys() & rendered.keys()):
        kept = _settings(rendered[component])
        if lost := sorted({name for word, name in _settings(live[component]).items() if word not in kept}):
            found[component] = lost
    return found
