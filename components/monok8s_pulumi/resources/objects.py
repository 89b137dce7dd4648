from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pulumi
import pulumi_kubernetes as kubernetes

from monok8s.model import crds, workloads
from monok8s_pulumi.resources.cluster import Cluster

_MANAGER = "pulumi"


class KubernetesObject(pulumi.CustomResource):
    """Any object, from its manifest. The SDK's typed classes would cost a second of imports on every run."""

    metadata: pulumi.Output[dict[str, Any]]

    def __init__(
        self,
        name: str,
        manifest: dict[str, Any],
        annotations: dict[str, str],
        parent: pulumi.Resource,
        provider: pulumi.ProviderResource,
        after: Sequence[pulumi.Resource] = (),
    ) -> None:
        version = manifest["apiVersion"] if "/" in manifest["apiVersion"] else f"core/{manifest['apiVersion']}"
        # The stack owns these objects, so its fields win over a hand's edit.
        metadata = manifest["metadata"] | {"annotations": {"pulumi.com/patchForce": "true"} | annotations}
        # Retained, so that destroying a stack needs no cluster and deletes no CRD with all its instances.
        options = pulumi.ResourceOptions(
            parent=parent, provider=provider, depends_on=list(after), retain_on_delete=True
        )
        super().__init__(f"kubernetes:{version}:{manifest['kind']}", name, manifest | {"metadata": metadata}, options)


@dataclass(frozen=True, kw_only=True)
class ClusterObjectsArgs:
    cluster: Cluster


class ClusterObjects(pulumi.ComponentResource):
    """The CRDs, the agent and the controller."""

    provider: pulumi.ProviderResource
    """Reaches the cluster; your own Kubernetes resources can use it too."""

    def __init__(self, name: str, args: ClusterObjectsArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:ClusterObjects", name, None, opts)
        self.provider = kubernetes.Provider(
            name,
            kubeconfig=args.cluster.kubeconfig,
            # Without it, a renewed kubeconfig would replace every object.
            cluster_identifier="monok8s",
            opts=pulumi.ResourceOptions(parent=self),
        )

        def add(
            manifest: dict[str, Any], annotations: dict[str, str], after: Sequence[pulumi.Resource]
        ) -> pulumi.Resource:
            child = f"{name}-{manifest['metadata']['name']}"
            return KubernetesObject(child, manifest, annotations, self, self.provider, after)

        first = [add(crd, {"pulumi.com/waitFor": "condition=Established"}, []) for crd in crds.definitions()]
        first.append(add(workloads.namespace(), {}, []))
        parts = args.cluster.endpoint.apply(lambda endpoint: endpoint.rpartition(":"))
        for make in (workloads.agent, workloads.controller):
            *access, workload = make((parts[0], parts[2]), _MANAGER)
            # One node that is off must not hold the stack up. The rollout is what finds out whether they work.
            add(workload, {"pulumi.com/skipAwait": "true"}, [add(manifest, {}, first) for manifest in access])
        self.register_outputs({})
