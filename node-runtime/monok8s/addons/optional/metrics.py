"""The metrics API, for `kubectl top` and autoscaling, from metrics-server."""

from collections.abc import Iterator

from monok8s.addons.optional.addon import Facts, OptionalAddon, probes, reads
from monok8s.base import schema
from monok8s.model.workloads import Object, rule

_NAME, _PORT, _GROUP = "metrics-server", 10250, "metrics.k8s.io"
_RBAC = "rbac.authorization.k8s.io"


class Metrics(OptionalAddon):
    name, title, program, namespace = "metrics", "the metrics API", _NAME, "kube-system"
    loss = "`kubectl top` stops working, and so does autoscaling by processor time or memory"

    def faults(self, settings: Object, facts: Facts) -> Iterator[schema.Fault]:
        for key, overlay in facts.kubelets.items():
            if overlay.get("serverTLSBootstrap") is False:
                cause = f"verifies the kubelets' certificates, which {key}.serverTLSBootstrap leaves self-signed"
                yield schema.Fault((), cause, "remove that field")

    def manifests(self, settings: Object, facts: Facts) -> list[Object]:
        cluster_rules = [
            reads("", "pods", "nodes"),
            rule("", "nodes/metrics", "get"),
            # It asks the API server who its clients are, and what they may see.
            rule("authentication.k8s.io", "tokenreviews", "create"),
            rule("authorization.k8s.io", "subjectaccessreviews", "create"),
        ]
        rules = [reads("", "configmaps") | {"resourceNames": ["extension-apiserver-authentication"]}]
        container = {
            "args": [
                f"--secure-port={_PORT}",
                "--cert-dir=/tmp",
                "--kubelet-certificate-authority=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt",
                "--kubelet-preferred-address-types=InternalIP",
                "--kubelet-use-node-status-port",
                "--metric-resolution=15s",
            ],
            "ports": [{"name": "https", "containerPort": _PORT}],
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
            **probes(_PORT, "/livez", "/readyz", scheme="HTTPS"),
        }
        viewers = {f"{_RBAC}/aggregate-to-{role}": "true" for role in ("view", "edit", "admin")}
        # The server makes a certificate of its own at each start, which nothing could vouch for.
        served = {"service": self.about(_NAME), "insecureSkipTLSVerify": True}
        return [
            *self.access(_NAME, cluster_rules, rules),
            {
                "apiVersion": f"{_RBAC}/v1",
                "kind": "ClusterRole",
                "metadata": {"name": "monok8s-metrics-reader", "labels": viewers},
                "rules": [reads(_GROUP, "pods", "nodes")],
            },
            self.service(_NAME, {"https": 443}),
            self.workload("Deployment", _NAME, container, {"volumes": [{"name": "tmp", "emptyDir": {}}]}),
            {
                "apiVersion": "apiregistration.k8s.io/v1",
                "kind": "APIService",
                "metadata": {"name": f"v1beta1.{_GROUP}"},
                "spec": {"group": _GROUP, "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100}
                | served,
            },
        ]
