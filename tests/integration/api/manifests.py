"""The objects that the tests put into a cluster."""

import json

from integration.api import waiting
from monok8s.model import crds, names, workloads

V32, V33, V34 = "v1.32.3+aaaaaaaa", "v1.33.4+bbbbbbbb", "v1.34.3+cccccccc"
BOARD = "lab"
ENDPOINT = ("127.0.0.1", "6443")
AGENT, CONTROLLER = workloads.agent(ENDPOINT, "test"), workloads.controller(ENDPOINT, "test")
# No stand-in host fetches a bundle.
BUNDLES = "http://127.0.0.1/bundles/"
PROXY_IMAGE, DNS_IMAGE = "localhost/kube-proxy:old", "localhost/coredns:old"


def catalog(base=BUNDLES):
    return {"releases": [{"id": release, "board": BOARD, "url": f"{base}{release}"} for release in (V32, V33, V34)]}


def manifest(version, kind, name, namespace=None, **parts):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {}) | parts.pop("metadata", {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata} | parts


def upgrade(version=V34, name="monok8s", namespace=names.NAMESPACE, **spec):
    spec = {"desiredVersion": version, "catalog": {"inline": json.dumps(catalog())}} | spec
    return manifest(names.API_VERSION, "OSUpgrade", name, namespace, spec=spec)


def only(*nodes):
    return {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": list(nodes)}]}


def grant(account, group, resource, verb):
    rbac, rules = "rbac.authorization.k8s.io", [{"apiGroups": [group], "resources": [resource], "verbs": [verb]}]
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "granted"},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": names.NAMESPACE}],
    }
    return [
        manifest(f"{rbac}/v1", "ClusterRole", "granted", rules=rules),
        manifest(f"{rbac}/v1", "ClusterRoleBinding", "granted", **binding),
    ]


def _pod_spec(image="localhost/app:1"):
    return {"containers": [{"name": "main", "image": image}]}


def pod(name, node, owner="ReplicaSet"):
    owners = [{"apiVersion": "apps/v1", "kind": owner, "name": name, "uid": name, "controller": True}] if owner else []
    metadata = {"labels": {"app": name}, "ownerReferences": owners}
    return manifest("v1", "Pod", name, "default", metadata=metadata, spec=_pod_spec() | {"nodeName": node})


def own_pod(objects, name, node, namespace=names.NAMESPACE):
    """As the workload among `objects` would make it."""
    workload = objects[-1]
    template, owner = workload["spec"]["template"], workload["kind"].replace("Deployment", "ReplicaSet")
    metadata = pod(name, node, owner)["metadata"] | template["metadata"] | {"namespace": namespace}
    return manifest("v1", "Pod", name, metadata=metadata, spec=template["spec"] | {"nodeName": node})


def workload(kind, name, namespace="default", image="localhost/app:1"):
    labels = {"app": name}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": _pod_spec(image)}}
    return manifest("apps/v1", kind, name, namespace, metadata={"labels": labels}, spec=spec)


def status(kind, *, healthy):
    """As the kind's own controller would write it."""
    up = int(healthy)
    if kind == "DaemonSet":
        counts = {"desiredNumberScheduled": 1, "updatedNumberScheduled": 1, "numberAvailable": up, "numberReady": up}
    elif kind in ("Deployment", "StatefulSet"):
        counts = {"replicas": 1, "updatedReplicas": 1, "availableReplicas": up, "readyReplicas": up}
    else:
        phase = {"phase": "Running"} if kind == "Pod" else {}
        return {"status": phase | {"conditions": [{"type": "Ready", "status": str(healthy)}]}}
    return {"status": counts | {"observedGeneration": 1}}


def install(client):
    """What a new API server lacks of a cluster of ours."""
    for each in (workloads.namespace(), *crds.definitions(), *AGENT, *CONTROLLER):
        client.create(each)
    for definition in crds.definitions():
        path = f"/apis/{definition['spec']['group']}/v1alpha1/{definition['spec']['names']['plural']}"
        waiting.until(lambda path=path: client.http.get(path).is_success)
    waiting.until(lambda: {"default", "kube-system"} <= client.list("/api/v1/namespaces").keys())
    client.create(manifest("v1", "ServiceAccount", "default", "default"))
    addons = (("DaemonSet", "kube-proxy", PROXY_IMAGE), ("Deployment", "coredns", DNS_IMAGE))
    for kind, name, image in addons:
        path = client.create(workload(kind, name, "kube-system", image))
        client.patch(f"{path}/status", status(kind, healthy=True))
