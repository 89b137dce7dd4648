"""Cilium beside kube-proxy: its pin, and its Kubernetes objects.

The objects name no version. Each boot points the local tags at its own slot's images, so a new pin reaches a node with
its upgrade, is checked by the gate, and is undone by a rollback.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from monok8s.model import names, workloads
from monok8s.model.release import Image, ReleaseInfo
from monok8s.model.workloads import Endpoint

Object = dict[str, Any]

# The last series whose programs load on a kernel without BTF. CONTRIBUTING.md says what to check before it moves.
VERSION = "v1.18.17"
NAMESPACE = "kube-system"
NODE_CONFIG_CRD = "ciliumnodeconfigs.cilium.io"
HEALTH_PORT = 9879
_OPERATOR_PORT = 9234
_SETTINGS = "/tmp/cilium/config-map"
_NOT_READY = "node.kubernetes.io/not-ready"


class Pin(NamedTuple):
    repository: str
    # Of the index, which lists every architecture.
    digest: str
    local: str

    @property
    def name(self) -> str:
        return f"{self.repository}:{VERSION}"


AGENT = Pin(
    "quay.io/cilium/cilium",
    "sha256:510ff1e3974c6bdd50919fed77082724f70f7d31f0f4b8d4885d757b95679c4e",
    "localhost/monok8s/cilium:local",
)
OPERATOR = Pin(
    "quay.io/cilium/operator-generic",
    "sha256:43f34439c9d847a02632e954aba3ded1293ed0d312dbf4b82ae74bd5659040d3",
    "localhost/monok8s/cilium-operator:local",
)
PINS = {pin.name: pin for pin in (AGENT, OPERATOR)}

# Only what differs from the programs' own defaults, or is decided by our nodes.
CONFIG = {
    "ipam": "kubernetes",
    "k8s-require-ipv4-pod-cidr": "true",
    "identity-allocation-mode": "crd",
    "enable-ipv6": "false",
    "routing-mode": "tunnel",
    "tunnel-protocol": "vxlan",
    "kube-proxy-replacement": "false",
    # kube-proxy does not serve a pod's hostPort.
    "cni-chaining-mode": "portmap",
    "write-cni-conf-when-ready": "/host/etc/cni/net.d/05-cilium.conflist",
    "cni-exclusive": "true",
    # The initramfs has mounted both, so no container has to mount anything on the host.
    "bpf-root": "/sys/fs/bpf",
    "cgroup-root": "/sys/fs/cgroup",
    "preallocate-bpf-maps": "false",
    "monitor-aggregation": "medium",
    "enable-well-known-identities": "false",
    "dnsproxy-enable-transparent-mode": "true",
    "enable-hubble": "false",
    "agent-health-port": str(HEALTH_PORT),
    "operator-api-serve-addr": f"127.0.0.1:{_OPERATOR_PORT}",
}

# By API group and verbs: the resources. In cilium.io they lack their prefix.
_Grants = Mapping[tuple[str, str], str]
_READ = "get list watch"
_AGENT_GRANTS: _Grants = {
    ("", _READ): "endpoints namespaces nodes pods services",
    ("apiextensions.k8s.io", _READ): "customresourcedefinitions",
    ("discovery.k8s.io", _READ): "endpointslices",
    ("networking.k8s.io", _READ): "networkpolicies",
    ("cilium.io", "list watch"): "*",
    ("cilium.io", "create update"): "identities",
    ("cilium.io", "create get patch delete"): "endpoints",
    ("cilium.io", "patch"): "endpoints/status",
    ("cilium.io", "create get update"): "nodes nodes/status",
}
_OPERATOR_GRANTS: _Grants = {
    ("", _READ): "endpoints namespaces nodes pods services",
    # It restarts CoreDNS's pods if they began before Cilium did.
    ("", "delete"): "pods",
    ("", "patch"): "nodes nodes/status",
    ("", "patch update"): "services/status",
    ("apiextensions.k8s.io", f"{_READ} create update"): "customresourcedefinitions",
    ("discovery.k8s.io", _READ): "endpointslices",
    ("cilium.io", "*"): "*",
}


def local_images(release: ReleaseInfo) -> list[Image]:
    """The release's Cilium under the local tags; empty unless it has both images. Its pin may be a later one."""
    found = []
    for pin in PINS.values():
        own = [image for image in release.images.values() if image.name.rpartition(":")[0] == pin.repository]
        if not own:
            return []
        found.append(replace(next((image for image in own if image.name == pin.name), own[0]), name=pin.local))
    return found


def _metadata(name: str, component: str, manager: str, *, namespaced: bool = True) -> Object:
    labels = {
        "app.kubernetes.io/name": f"cilium-{component}",
        "app.kubernetes.io/component": component,
        "app.kubernetes.io/part-of": "cilium",
        "app.kubernetes.io/managed-by": manager,
    }
    return {"name": name, "labels": labels} | ({"namespace": NAMESPACE} if namespaced else {})


def _rules(grants: _Grants) -> list[Object]:
    def full(group: str, resource: str) -> str:
        return f"cilium{resource}" if group == "cilium.io" and resource != "*" else resource

    return [
        {"apiGroups": [group], "resources": [full(group, name) for name in listed.split()], "verbs": verbs.split()}
        for (group, verbs), listed in grants.items()
    ]


def _access(name: str, component: str, manager: str, cluster_grants: _Grants, grants: _Grants) -> list[Object]:
    cluster_wide = _metadata(name, component, manager, namespaced=False)
    return workloads.rbac(cluster_wide, _metadata(name, component, manager), _rules(cluster_grants), _rules(grants))


def _container(name: str, pin: Pin, command: list[str], endpoint: Endpoint, *, pull: bool) -> Object:
    return {
        "name": name,
        "image": f"{pin.name}@{pin.digest}" if pull else pin.local,
        "imagePullPolicy": "IfNotPresent" if pull else "Never",
        "command": command,
        "env": [
            *workloads.api_variables(endpoint),
            workloads.field("K8S_NODE_NAME", "spec.nodeName"),
            workloads.variable("CILIUM_K8S_NAMESPACE", NAMESPACE),
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _probe(port: int, period: int, failures: int, headers: Mapping[str, str] = {}) -> Object:
    request: Object = {"host": "127.0.0.1", "port": port, "path": "/healthz"}
    if headers:
        request["httpHeaders"] = [{"name": name, "value": value} for name, value in headers.items()]
    return {"httpGet": request, "periodSeconds": period, "failureThreshold": failures, "timeoutSeconds": 5}


def _workload(kind: str, metadata: Object, selector: dict[str, str], pod: Object, **spec: object) -> Object:
    pod = {"serviceAccountName": metadata["name"], "hostNetwork": True} | pod
    template = {"metadata": {"labels": metadata["labels"] | selector}, "spec": pod}
    whole = {"selector": {"matchLabels": selector}, "template": template} | spec
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": whole}


def config_map(manager: str) -> Object:
    metadata = _metadata("cilium-config", "config", manager)
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": CONFIG}


def operator(endpoint: Endpoint, manager: str, *, pull: bool = False) -> list[Object]:
    """The operator's objects, with the workload last. It makes Cilium's CRDs, and needs no pod network."""
    command = ["cilium-operator-generic", f"--config-dir={_SETTINGS}"]
    container = _container("cilium-operator", OPERATOR, command, endpoint, pull=pull) | {
        "startupProbe": _probe(_OPERATOR_PORT, 2, 150),
        "readinessProbe": _probe(_OPERATOR_PORT, 5, 3),
        "livenessProbe": _probe(_OPERATOR_PORT, 30, 10),
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "settings", "mountPath": _SETTINGS, "readOnly": True}],
    }
    pod = {
        "priorityClassName": "system-cluster-critical",
        # Control planes move first, so the operator is never older than an agent. It stays through their drains.
        "nodeSelector": {names.CONTROL_PLANE_LABEL: ""},
        "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}, {"operator": "Exists", "key": _NOT_READY}],
        "containers": [container],
        "volumes": [{"name": "settings", "configMap": {"name": "cilium-config"}}],
    }
    metadata, selector = _metadata("cilium-operator", "operator", manager), {"io.cilium/app": "operator"}
    grants = {("coordination.k8s.io", "create get update"): "leases"}
    return [
        *_access("cilium-operator", "operator", manager, _OPERATOR_GRANTS, grants),
        _workload("Deployment", metadata, selector, pod, replicas=1, strategy={"type": "Recreate"}),
    ]


# By the volume's name: the path on the host, the path in the agent, and the rest of the mount.
_HOST: dict[str, tuple[str, str, Object]] = {
    "bpf": ("/sys/fs/bpf", "/sys/fs/bpf", {"mountPropagation": "Bidirectional"}),
    "cgroup": ("/sys/fs/cgroup", "/sys/fs/cgroup", {}),
    "run": ("/run/cilium", "/var/run/cilium", {}),
    "netns": ("/run/netns", "/var/run/cilium/netns", {"mountPropagation": "HostToContainer"}),
    "cni-config": ("/etc/cni/net.d", "/host/etc/cni/net.d", {}),
    "modules": ("/lib/modules", "/lib/modules", {"readOnly": True}),
    "xtables": ("/run/xtables.lock", "/run/xtables.lock", {}),
}


def agent(endpoint: Endpoint, manager: str, *, pull: bool = False) -> list[Object]:
    """The agent's objects, with the workload last."""

    def container(name: str, *command: str) -> Object:
        return _container(name, AGENT, list(command), endpoint, pull=pull)

    scratch, brief = {"name": "tmp", "mountPath": "/tmp"}, {"brief": "true"}
    # It merges the ConfigMap with each CiliumNodeConfig that selects the node.
    settings = container("config", "cilium-dbg", "build-config") | {"volumeMounts": [scratch]}
    plugin = container("install-cni-binaries", "/install-plugin.sh") | {
        "volumeMounts": [{"name": "cni-plugins", "mountPath": "/host/opt/cni/bin"}]
    }
    main = container("cilium-agent", "cilium-agent", f"--config-dir={_SETTINGS}") | {
        "securityContext": {"privileged": True},
        "startupProbe": _probe(HEALTH_PORT, 2, 300, brief),
        "readinessProbe": _probe(HEALTH_PORT, 10, 3, brief),
        # The API is unavailable whenever a lone control plane reboots.
        "livenessProbe": _probe(HEALTH_PORT, 30, 10, brief | {"require-k8s-connectivity": "false"}),
        "volumeMounts": [scratch, *({"name": n, "mountPath": path} | more for n, (_, path, more) in _HOST.items())],
    }
    on_host = {name: path for name, (path, _, _) in _HOST.items()} | {"cni-plugins": "/opt/cni/bin"}
    volumes = [
        {"name": name, "hostPath": {"path": path, "type": "FileOrCreate" if name == "xtables" else "DirectoryOrCreate"}}
        for name, path in on_host.items()
    ]
    pod = {
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "terminationGracePeriodSeconds": 1,
        "initContainers": [settings, plugin],
        "containers": [main],
        "volumes": [{"name": "tmp", "emptyDir": {}}, *volumes],
    }
    return [
        *_access("cilium", "agent", manager, _AGENT_GRANTS, {("", _READ): "configmaps"}),
        _workload("DaemonSet", _metadata("cilium", "agent", manager), {"k8s-app": "cilium"}, pod),
    ]


def _node_config(name: str, labels: dict[str, str], devices: Iterable[str], manager: str) -> Object:
    listed = list(devices)
    spec = {
        "nodeSelector": {"matchLabels": labels},
        "defaults": {"devices": ",".join(listed), "direct-routing-device": listed[0]},
    }
    metadata = _metadata(name, "config", manager)
    return {"apiVersion": "cilium.io/v2", "kind": "CiliumNodeConfig", "metadata": metadata, "spec": spec}


def board_config(board: str, devices: Iterable[str], manager: str) -> Object:
    """Keeps Cilium off a board's other ports. The first device is the one that reaches the other nodes."""
    return _node_config(f"board-{board}", {names.BOARD_LABEL: board}, devices, manager)


def device_config(node: str, interface: str, manager: str) -> Object:
    """Overrides the board's management port for one node. Of two that select a node, the later name wins."""
    return _node_config(f"node-{node}", {"kubernetes.io/hostname": node}, [interface], manager)
