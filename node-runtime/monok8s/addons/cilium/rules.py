"""Cilium beside kube-proxy: its pins, and its Kubernetes objects.

The objects name no version. Each boot points the local tags at its own slot's images, so a new pin reaches a node with
its upgrade, is checked by the gate, and is undone by a rollback.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.model import names, workloads
from monok8s.model.release import Contents, Image, ReleaseInfo
from monok8s.model.versions import Version
from monok8s.model.workloads import Endpoint

Object = dict[str, Any]

NAMESPACE = "kube-system"
NODE_CONFIG_CRD = "ciliumnodeconfigs.cilium.io"
HEALTH_PORT = 9879
_OPERATOR_PORT = 9234
_SETTINGS = "/tmp/cilium/config-map"
_NOT_READY = "node.kubernetes.io/not-ready"


class Program(NamedTuple):
    repository: str
    local: str


AGENT = Program("quay.io/cilium/cilium", "localhost/monok8s/cilium:local")
OPERATOR = Program("quay.io/cilium/operator-generic", "localhost/monok8s/cilium-operator:local")


class Pin(NamedTuple):
    version: str
    # The first minor of Kubernetes that gets it.
    since: tuple[int, int]
    # Each of an index, which lists every architecture.
    digests: Mapping[Program, str]

    def name(self, program: Program) -> str:
        return f"{program.repository}:{self.version}"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(self.name, self.digests))


# No minor of Cilium may be left out. CONTRIBUTING.md says what to check before adding one.
PINS = (
    Pin(
        "v1.18.17",
        (1, 32),
        {
            AGENT: "sha256:510ff1e3974c6bdd50919fed77082724f70f7d31f0f4b8d4885d757b95679c4e",
            OPERATOR: "sha256:43f34439c9d847a02632e954aba3ded1293ed0d312dbf4b82ae74bd5659040d3",
        },
    ),
    Pin(
        "v1.19.11",
        (1, 35),
        {
            AGENT: "sha256:645cc6f3bca651f48255c08aa235581ff39129c158c4d12af5f656e19995ca63",
            OPERATOR: "sha256:1844dfff32907db51b4dd929c2eea6612225f0fb5ce0394b511187f571c7e394",
        },
    ),
    Pin(
        "v1.20.5",
        (1, 36),
        {
            AGENT: "sha256:aa72499f075ad729947ea91b026218aceba24f1a8e4534bf36b8368c7c561526",
            OPERATOR: "sha256:c6e7de6665aa9701db86c4fe46828a75a0d167afe084a9ffb5bce34b2c4fa8c4",
        },
    ),
)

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

# For every pinned version, by API group and verbs: the resources. In cilium.io they lack their prefix.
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
    ("", _READ): "endpoints namespaces nodes pods serviceaccounts services",
    # It restarts CoreDNS's pods if they began before Cilium did.
    ("", "delete"): "pods",
    ("", "patch"): "nodes nodes/status",
    ("", "patch update"): "services/status",
    ("apiextensions.k8s.io", f"{_READ} create update"): "customresourcedefinitions",
    ("apiextensions.k8s.io", "update"): "customresourcedefinitions/status",
    ("discovery.k8s.io", _READ): "endpointslices",
    ("cilium.io", "*"): "*",
}


def pin_of(kubernetes: Version) -> Pin:
    return [PINS[0], *(pin for pin in PINS if pin.since <= kubernetes.series)][-1]


def _chosen(program: Program, kubernetes: Version, images: Collection[str]) -> str | None:
    """Which of a release's images it runs. A later monok8s, or the user's own program, may have listed another."""
    own = [name for name in images if name.rpartition(":")[0] == program.repository]
    return wanted if (wanted := pin_of(kubernetes).name(program)) in own else next(iter(own), None)


def local_images(release: ReleaseInfo) -> list[Image]:
    """The release's Cilium under the local tags; empty unless it has both images."""
    by_name = {image.name: image for image in release.images.values()}
    chosen = {program: _chosen(program, release.version, by_name) for program in (AGENT, OPERATOR)}
    found = [replace(by_name[name], name=program.local) for program, name in chosen.items() if name]
    return found if len(found) == len(chosen) else []


def require_no_skip(running: Contents, target: Contents) -> None:
    """Cilium's agents work only beside, and upgrade only from, the minor before their own."""
    tags = [re.search(r":v?1\.(\d+)\.\d+$", _chosen(AGENT, *contents) or "") for contents in (running, target)]
    if tags[0] and tags[1] and (new := int(tags[1][1])) > (old := int(tags[0][1])) + 1:
        between = [pin.since for pin in PINS if pin.version.startswith(f"v1.{old + 1}.")]
        step = "Kubernetes {}.{}".format(*between[0]) if between else f"a release with Cilium 1.{old + 1}"
        raise Failure(f"Cilium cannot go from 1.{old} to 1.{new} in one step; first upgrade every node to {step}")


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


def _container(name: str, program: Program, command: list[str], endpoint: Endpoint, *, pull: Pin | None) -> Object:
    return {
        "name": name,
        "image": f"{pull.name(program)}@{pull.digests[program]}" if pull else program.local,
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


def operator(endpoint: Endpoint, manager: str, *, pull: Pin | None = None) -> list[Object]:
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


def agent(endpoint: Endpoint, manager: str, *, pull: Pin | None = None) -> list[Object]:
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
