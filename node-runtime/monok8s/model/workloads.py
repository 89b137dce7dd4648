"""The agent and the controller as Kubernetes objects. None names a release, so an upgrade changes none of them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from monok8s.model import names
from monok8s.model.crds import CONFIG, PROGRESS, UPGRADE

Object = dict[str, Any]
# The API's host and port, as text or as Pulumi outputs.
Endpoint = tuple[object, object]
_RBAC = "rbac.authorization.k8s.io"
_ADMISSION, _CERTIFICATES = "admissionregistration.k8s.io", "certificates.k8s.io"
AGENT_VIEW = "/host"
PART_OF = "app.kubernetes.io/part-of"
MANAGED_BY = "app.kubernetes.io/managed-by"
SERVING_SIGNER = "kubernetes.io/kubelet-serving"
# Set for an agent that was created with no endpoint. One that does not know it falls back on the Service.
ENDPOINT_FROM_NODE = "MONOK8S_ENDPOINT_FROM_NODE"
# On the controller: false keeps the agents from enforcing NetworkPolicy.
NETWORK_POLICY = "MONOK8S_NETWORK_POLICY"


class Choices(NamedTuple):
    """What a user may choose about a workload."""

    namespace: str = names.NAMESPACE
    # Empty for the preloaded one.
    image: str = ""
    pull_secrets: tuple[str, ...] = ()
    network_policy: bool = True


_DEFAULTS = Choices()


def _selector(component: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": f"monok8s-{component}"}


def labels(component: str, manager: str) -> dict[str, str]:
    return _selector(component) | {"app.kubernetes.io/component": component, PART_OF: "monok8s", MANAGED_BY: manager}


def metadata(component: str, manager: str, namespace: str | None) -> Object:
    place = {"namespace": namespace} if namespace else {}
    return {"name": f"monok8s-{component}"} | place | {"labels": labels(component, manager)}


def rule(group: str, resource: str, *verbs: str) -> Object:
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}


def rbac(cluster_wide: Object, namespaced: Object, cluster_rules: list[Object], rules: list[Object]) -> list[Object]:
    """A ServiceAccount with a ClusterRole, a Role and their bindings. The first two arguments are their metadata."""
    name = namespaced["name"]
    objects: list[Object] = [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": dict(namespaced)}]
    for role, about, granted in (("ClusterRole", cluster_wide, cluster_rules), ("Role", namespaced, rules)):
        head = {"apiVersion": f"{_RBAC}/v1", "metadata": about}
        binding = {
            "roleRef": {"apiGroup": _RBAC, "kind": role, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespaced["namespace"]}],
        }
        objects += [head | {"kind": role, "rules": granted}, head | {"kind": f"{role}Binding"} | binding]
    return objects


def _access(name: str, manager: str, namespace: str, cluster_rules: list[Object], rules: list[Object]) -> list[Object]:
    """A component's RBAC. Its ClusterRoleBinding has a fixed name, so only one namespace at a time holds the rights."""
    own_binding = rule(_RBAC, "clusterrolebindings", "get") | {"resourceNames": [f"monok8s-{name}"]}
    return rbac(metadata(name, manager, None), metadata(name, manager, namespace), [*cluster_rules, own_binding], rules)


def variable(name: str, value: object) -> Object:
    return {"name": name, "value": value}


def field(name: str, path: str) -> Object:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def api_variables(endpoint: Endpoint) -> list[Object]:
    """Points a pod straight at the API. Its Service would need kube-proxy, which is itself upgraded."""
    return [variable("KUBERNETES_SERVICE_HOST", endpoint[0]), variable("KUBERNETES_SERVICE_PORT", endpoint[1])]


def workload(kind: str, component: str, manager: str, choices: Choices, container: Object, pod: Object) -> Object:
    common = {
        "name": component,
        "image": choices.image or names.NODE_CONTROL_IMAGE,
        "imagePullPolicy": "IfNotPresent" if choices.image else "Never",
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
    }
    pod = {"hostNetwork": True, "terminationGracePeriodSeconds": 5, "containers": [common | container]} | pod
    if choices.pull_secrets:
        pod["imagePullSecrets"] = [{"name": name} for name in choices.pull_secrets]
    spec = {
        "selector": {"matchLabels": _selector(component)},
        **({"strategy": {"type": "Recreate"}} if kind == "Deployment" else {}),
        "template": {"metadata": {"labels": labels(component, manager)}, "spec": pod},
    }
    head = {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata(component, manager, choices.namespace)}
    return head | {"spec": spec}


def _running_ctl(kind: str, component: str, manager: str, choices: Choices, container: Object, pod: Object) -> Object:
    """A workload that runs `ctl`. It passes no flag, since the oldest node's image must start too."""
    environment = [*container["env"], field("POD_NAME", "metadata.name"), field("NODE_NAME", "spec.nodeName")]
    pod = {"serviceAccountName": f"monok8s-{component}", "nodeSelector": {names.NODE_CONTROL_LABEL: "true"}} | pod
    return workload(kind, component, manager, choices, container | {"args": [component], "env": environment}, pod)


def only_on(term: Object) -> Object:
    return {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}


def namespace() -> Object:
    marks = {PART_OF: "monok8s", "pod-security.kubernetes.io/enforce": "privileged"}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": names.NAMESPACE, "labels": marks}}


def _own_node_only(manager: str) -> list[Object]:
    """An admission policy that limits each agent to its own node, which RBAC cannot do."""
    node = "request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])"
    # In any namespace, since an agent keeps its Role when another takes its place.
    from_an_agent = "request.userInfo.username.matches('^system:serviceaccount:[^:]+:monok8s-agent$')"
    ours = [f"{plural}{part}" for plural in (PROGRESS[1], CONFIG[1]) for part in ("", "/status")]
    # Nodes too, in case someone widens the role.
    resources = {names.GROUP: ours, "": ["nodes", "nodes/status"]}
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": [
                {"apiGroups": [group], "apiVersions": ["*"], "operations": ["*"], "resources": listed}
                for group, listed in resources.items()
            ]
        },
        "matchConditions": [{"name": "from-an-agent", "expression": from_an_agent}],
        "validations": [
            {
                "expression": f"request.name in {node}",
                "message": "an agent may write for its own node only",
                "reason": "Forbidden",
            }
        ],
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": metadata("agent", manager, None)}
    binding = {"policyName": "monok8s-agent", "validationActions": ["Deny"]}
    return [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


def agent(endpoint: Endpoint | None, manager: str, choices: Choices = _DEFAULTS) -> list[Object]:
    """The agent's objects. With no endpoint, each agent uses the one in its node's configuration."""
    # Directories that a node of any release has.
    directories = {
        "run": "/run/monok8s",
        "state": "/var/lib/monok8s",
        "release": "/usr/lib/monok8s",
        "config": "/opt/monok8s/config",
        "etc": "/etc",
    }
    views = [
        {"name": name, "mountPath": AGENT_VIEW + path, "readOnly": name != "run"} for name, path in directories.items()
    ]
    container = {
        "env": [
            *(api_variables(endpoint) if endpoint else [variable(ENDPOINT_FROM_NODE, "true")]),
            variable("CLUSTER_ENV_FILE", f"{AGENT_VIEW}{directories['config']}/cluster.env"),
            variable("FW_ENV_CONFIG_FILE", f"{AGENT_VIEW}/etc/fw_env.config"),
        ],
        "securityContext": {"privileged": True},
        # At its own place, which is where fw_env.config looks for the device.
        "volumeMounts": [*views, {"name": "dev", "mountPath": "/dev"}],
        # The default would leave a file in the host's /dev.
        "terminationMessagePath": "/termination-log",
    }
    volumes = directories | {"dev": "/dev"}
    pod = {
        "hostPID": True,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "volumes": [{"name": name, "hostPath": {"path": path, "type": "Directory"}} for name, path in volumes.items()],
    }
    own_rules = [
        rule(names.GROUP, PROGRESS[1], "get", "list", "watch"),
        rule("", "configmaps", "list", "watch") | {"resourceNames": [names.ROUTE_TABLE]},
        rule(names.GROUP, f"{PROGRESS[1]}/status", "patch"),
        rule(names.GROUP, CONFIG[1], "get", "create", "update"),
        rule(names.GROUP, f"{CONFIG[1]}/status", "patch"),
    ]
    cluster_rules = [
        rule("", "nodes", "list"),
        rule("networking.k8s.io", "networkpolicies", "list", "watch"),
        *(rule("", plural, "list", "watch") for plural in ("pods", "namespaces")),
    ]
    return [
        *_access("agent", manager, choices.namespace, cluster_rules, own_rules),
        *_own_node_only(manager),
        _running_ctl("DaemonSet", "agent", manager, choices, container, pod),
    ]


def readers(api_versions: Iterable[str]) -> list[Object]:
    """Lets the controller list the kinds of these API groups, for health checks. The core group has the Secrets."""
    if not (groups := sorted({version.rpartition("/")[0] for version in api_versions} - {"", "apps"})):
        return []
    about = metadata("health-checks", "pulumi", None)
    _, role, binding, *_ = rbac(
        about, metadata("controller", "pulumi", names.NAMESPACE), [rule(g, "*", "list") for g in groups], []
    )
    return [role, binding | {"roleRef": binding["roleRef"] | {"name": about["name"]}}]


def controller(endpoint: Endpoint | None, manager: str, choices: Choices = _DEFAULTS) -> list[Object]:
    """The controller's objects. With no endpoint it runs on a control plane, and uses that node's API server."""
    own_api = [
        field("KUBERNETES_SERVICE_HOST", "status.hostIP"),
        variable("KUBERNETES_SERVICE_PORT", str(names.API_PORT)),
    ]
    container = {
        "env": [
            *(api_variables(endpoint) if endpoint else own_api),
            *([] if choices.network_policy else [variable(NETWORK_POLICY, "false")]),
        ],
        "securityContext": {
            "runAsUser": 65534,
            "runAsGroup": 65534,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    on_control_plane = {"matchExpressions": [{"key": names.CONTROL_PLANE_LABEL, "operator": "Exists"}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on_control_plane}]}
    pod = {
        "priorityClassName": "system-cluster-critical",
        "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
        "affinity": {"nodeAffinity": preferred if endpoint else only_on(on_control_plane)},
    }
    cluster_rules = [
        rule("", "nodes", "list", "watch", "patch"),
        rule("", "pods", "list", "watch"),
        rule("", "pods/eviction", "create"),
        # For `drain.ignoreBudgets`.
        rule("", "pods", "delete"),
        rule("policy", "poddisruptionbudgets", "list"),
        # For the add-ons and the health checks.
        *(rule("apps", plural, "list", "watch") for plural in ("daemonsets", "deployments")),
        rule("apps", "statefulsets", "list"),
        # To find the pods without which a Node could not be uncordoned.
        *(rule(_ADMISSION, f"{kind}webhookconfigurations", "list") for kind in ("validating", "mutating")),
        rule("", "services", "get"),
        # For kubelets with `serverTLSBootstrap`.
        rule(_CERTIFICATES, "certificatesigningrequests", "list", "watch"),
        rule(_CERTIFICATES, "certificatesigningrequests/approval", "update"),
        rule(_CERTIFICATES, "signers", "approve") | {"resourceNames": [SERVING_SIGNER]},
        # Everywhere, to tell one in another namespace that it is ignored.
        rule(names.GROUP, UPGRADE[1], "list", "watch"),
        rule(names.GROUP, f"{UPGRADE[1]}/status", "patch"),
    ]
    own_rules = [
        rule("", "configmaps", "get", "create"),
        rule("", "configmaps", "list", "watch", "update") | {"resourceNames": [names.ROUTE_TABLE]},
        rule("", "events", "create"),
        rule("coordination.k8s.io", "leases", "create"),
        rule("coordination.k8s.io", "leases", "get", "patch") | {"resourceNames": [names.CONTROLLER_LEASE]},
        rule(names.GROUP, PROGRESS[1], "list", "watch", "create", "patch", "delete"),
    ]
    return [
        *_access("controller", manager, choices.namespace, cluster_rules, own_rules),
        _running_ctl("Deployment", "controller", manager, choices, container, pod),
    ]
