"""The agent and the controller as Kubernetes objects. None names a release, so an upgrade changes none of them."""

from typing import Any

from monok8s.model import names
from monok8s.model.crds import PROGRESS, UPGRADE

Object = dict[str, Any]
# The API's host and port, as text or as Pulumi outputs.
Endpoint = tuple[object, object]
_RBAC = "rbac.authorization.k8s.io"
AGENT_VIEW = "/host"


def _selector(component: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": f"monok8s-{component}"}


def _metadata(component: str, manager: str, namespace: str | None = names.NAMESPACE) -> Object:
    labels = _selector(component) | {
        "app.kubernetes.io/component": component,
        "app.kubernetes.io/part-of": "monok8s",
        "app.kubernetes.io/managed-by": manager,
    }
    return {"name": f"monok8s-{component}", "labels": labels} | ({"namespace": namespace} if namespace else {})


def _rule(group: str, resource: str, *verbs: str) -> Object:
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}


def _access(component: str, manager: str, cluster_rules: list[Object], own_rules: list[Object]) -> list[Object]:
    name = f"monok8s-{component}"
    objects: list[Object] = [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": _metadata(component, manager)}]
    for role, namespace, rules in (("ClusterRole", None, cluster_rules), ("Role", names.NAMESPACE, own_rules)):
        head = {"apiVersion": f"{_RBAC}/v1", "metadata": _metadata(component, manager, namespace)}
        binding = {
            "roleRef": {"apiGroup": _RBAC, "kind": role, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": names.NAMESPACE}],
        }
        objects += [head | {"kind": role, "rules": rules}, head | {"kind": f"{role}Binding"} | binding]
    return objects


def _template(component: str, manager: str, endpoint: Endpoint, container: Object, pod: Object) -> Object:
    host, port = endpoint
    # A Service would need kube-proxy, which is among the things being upgraded.
    environment = [
        {"name": "KUBERNETES_SERVICE_HOST", "value": host},
        {"name": "KUBERNETES_SERVICE_PORT", "value": port},
        {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    ]
    common = {
        "name": component,
        "image": names.NODE_CONTROL_IMAGE,
        "imagePullPolicy": "Never",
        "args": [component],
        "env": environment,
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
    }
    spec = {
        "serviceAccountName": f"monok8s-{component}",
        "hostNetwork": True,
        "nodeSelector": {names.NODE_CONTROL_LABEL: "true"},
        "terminationGracePeriodSeconds": 5,
        "containers": [common | container],
    }
    return {"metadata": {"labels": _metadata(component, manager)["labels"]}, "spec": spec | pod}


def _workload(kind: str, component: str, manager: str, spec: Object) -> Object:
    spec = {"selector": {"matchLabels": _selector(component)}} | spec
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": _metadata(component, manager), "spec": spec}


def namespace() -> Object:
    labels = {"app.kubernetes.io/part-of": "monok8s", "pod-security.kubernetes.io/enforce": "privileged"}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": names.NAMESPACE, "labels": labels}}


def _own_node_only(manager: str) -> list[Object]:
    """RBAC cannot tell one agent from another, but a pod's token names its node."""
    node = "request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])"
    account = f"system:serviceaccount:{names.NAMESPACE}:monok8s-agent"
    # Nodes too, in case someone widens the role.
    resources = {names.GROUP: [PROGRESS[1], f"{PROGRESS[1]}/status"], "": ["nodes", "nodes/status"]}
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": [
                {"apiGroups": [group], "apiVersions": ["*"], "operations": ["*"], "resources": listed}
                for group, listed in resources.items()
            ]
        },
        "matchConditions": [{"name": "from-an-agent", "expression": f"request.userInfo.username == '{account}'"}],
        "validations": [
            {
                "expression": f"request.name in {node}",
                "message": "an agent may write for its own node only",
                "reason": "Forbidden",
            }
        ],
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": _metadata("agent", manager, None)}
    binding = {"policyName": "monok8s-agent", "validationActions": ["Deny"]}
    return [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


def agent(endpoint: Endpoint, manager: str) -> list[Object]:
    mounts = {"run": "/run/monok8s", "state": "/var/lib/monok8s", "release": "/usr/lib/monok8s"}
    container = {
        "securityContext": {"privileged": True},
        "volumeMounts": [
            {"name": name, "mountPath": AGENT_VIEW + path, "readOnly": name != "run"} for name, path in mounts.items()
        ],
    }
    pod = {
        "hostPID": True,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "volumes": [{"name": name, "hostPath": {"path": path, "type": "Directory"}} for name, path in mounts.items()],
    }
    own_rules = [_rule(names.GROUP, PROGRESS[1], "get"), _rule(names.GROUP, f"{PROGRESS[1]}/status", "patch")]
    return [
        *_access("agent", manager, [_rule("", "nodes", "list")], own_rules),
        *_own_node_only(manager),
        _workload("DaemonSet", "agent", manager, {"template": _template("agent", manager, endpoint, container, pod)}),
    ]


def controller(endpoint: Endpoint, manager: str) -> list[Object]:
    container = {
        "securityContext": {
            "runAsUser": 65534,
            "runAsGroup": 65534,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        }
    }
    on_control_plane = {"matchExpressions": [{"key": names.CONTROL_PLANE_LABEL, "operator": "Exists"}]}
    preferred = [{"weight": 100, "preference": on_control_plane}]
    pod = {
        "priorityClassName": "system-cluster-critical",
        "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
    }
    cluster_rules = [
        _rule("", "nodes", "list", "patch"),
        _rule("", "pods", "list"),
        _rule("", "pods/eviction", "create"),
        # For the add-ons and the health checks.
        *(_rule("apps", plural, "list") for plural in ("daemonsets", "deployments", "statefulsets")),
        # Everywhere, to tell one in another namespace that it is ignored.
        _rule(names.GROUP, UPGRADE[1], "list"),
        _rule(names.GROUP, f"{UPGRADE[1]}/status", "patch"),
    ]
    own_rules = [
        _rule("", "configmaps", "get"),
        _rule("", "events", "create"),
        _rule("coordination.k8s.io", "leases", "create"),
        _rule("coordination.k8s.io", "leases", "get", "patch") | {"resourceNames": [names.CONTROLLER_LEASE]},
        _rule(names.GROUP, PROGRESS[1], "list", "create", "patch", "delete"),
    ]
    template = _template("controller", manager, endpoint, container, pod)
    return [
        *_access("controller", manager, cluster_rules, own_rules),
        _workload("Deployment", "controller", manager, {"strategy": {"type": "Recreate"}, "template": template}),
    ]
