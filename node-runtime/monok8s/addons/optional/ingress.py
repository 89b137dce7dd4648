"""An Ingress controller on every node, from Traefik."""

from monok8s.addons.optional.addon import Facts, OptionalAddon, probes, reads
from monok8s.addons.optional.loadbalancer import LoadBalancer
from monok8s.model.workloads import Object, rule

_NAME, _PROVIDER, _NETWORKING = "traefik", "--providers.kubernetesingress", "networking.k8s.io"
# By entry point: the port that clients use, and the container's, which needs no privilege.
_PORTS = {"web": (80, 8000), "websecure": (443, 8443)}
_PING = 8080


class Ingress(OptionalAddon):
    name, title, program, namespace = "ingress", "the IngressClass traefik", _NAME, _NAME
    loss = "Ingresses stay, and nothing serves them"

    def manifests(self, settings: Object, facts: Facts) -> list[Object]:
        has_address = LoadBalancer.name in facts.addons
        cluster_rules = [
            reads("", "services", "secrets", "nodes"),
            reads("discovery.k8s.io", "endpointslices"),
            reads(_NETWORKING, "ingresses", "ingressclasses"),
            rule(_NETWORKING, "ingresses/status", "update"),
        ]
        published = f"ingressendpoint.publishedservice={_NAME}/{_NAME}" if has_address else "reportnodeinternalips=true"
        container = {
            "args": [
                *(f"--entrypoints.{name}.address=:{inner}" for name, (_, inner) in _PORTS.items()),
                "--entrypoints.websecure.http.tls=true",
                f"--entrypoints.traefik.address=:{_PING}",
                "--ping=true",
                f"{_PROVIDER}.{published}",
                f"{_PROVIDER}.strictprefixmatching=true",
                "--global.checknewversion=false",
                "--global.sendanonymoususage=false",
            ],
            "ports": [
                {"name": name, "containerPort": inner} | ({} if has_address else {"hostPort": outer})
                for name, (outer, inner) in _PORTS.items()
            ],
            **probes(_PING, "/ping", "/ping"),
        }
        # `Local` keeps the client's address.
        reach = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"} if has_address else {"type": "ClusterIP"}
        return [
            *self.access(_NAME, cluster_rules),
            self.service(_NAME, {name: outer for name, (outer, _) in _PORTS.items()}, **reach),
            self.workload("DaemonSet", _NAME, container, {}),
            {
                "apiVersion": f"{_NETWORKING}/v1",
                "kind": "IngressClass",
                "metadata": {"name": _NAME, "annotations": {"ingressclass.kubernetes.io/is-default-class": "true"}},
                "spec": {"controller": "traefik.io/ingress-controller"},
            },
        ]
