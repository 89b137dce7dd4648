"""The ClusterObjects component, and the resource type for the Kubernetes objects that monok8s creates."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pulumi

from monok8s.base.errors import Failure
from monok8s.model import crds, workloads
from monok8s_pulumi.kube import ownership
from monok8s_pulumi.resources import outputs
from monok8s_pulumi.resources.cluster import Cluster
from monok8s_pulumi.resources.providers import AdoptingProvider
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.steps.external import object_groups
from monok8s_pulumi.steps.requests import ObjectsRequest

_MANAGER = "pulumi"


class KubernetesObject(pulumi.CustomResource):
    """Any Kubernetes object, from its manifest. The SDK's typed classes would cost a second of imports on every run."""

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
        # The stack owns these objects, so its fields win over a manual edit.
        metadata = manifest["metadata"] | {"annotations": {"pulumi.com/patchForce": "true"} | annotations}
        # Retained, so that destroying a stack needs no cluster and deletes no CRD with all its instances.
        options = pulumi.ResourceOptions(
            parent=parent, provider=provider, depends_on=list(after), retain_on_delete=True
        )
        super().__init__(f"kubernetes:{version}:{manifest['kind']}", name, manifest | {"metadata": metadata}, options)
        if isinstance(provider, AdoptingProvider) and not pulumi.runtime.is_dry_run():
            api_version, kind = manifest["apiVersion"], manifest["kind"]
            self._inherited: pulumi.Output[None] = outputs.call(
                self._inherit_fields, provider.access, api_version, kind, self.metadata
            )

    async def _inherit_fields(self, kubeconfig: str, api_version: str, kind: str, metadata: dict[str, Any]) -> None:
        """Takes over the fields that the field manager of a lost state still owns."""
        if ownership.is_shared(metadata):
            try:
                await asyncio.to_thread(ownership.unite, kubeconfig, api_version, kind, metadata)
            except Failure as failure:
                pulumi.log.warn(f"a lost state may still own fields of it: {failure}. Run `pulumi up` again", self)


@dataclass(frozen=True, kw_only=True)
class ClusterObjectsArgs:
    cluster: Cluster


class ClusterObjects(pulumi.ComponentResource):
    """Installs the CRDs, the agent and the controller."""

    crds: list[pulumi.Output[str]]
    """The ids of the resources that create the CRDs. A preview knows them only once those exist."""

    def __init__(self, name: str, args: ClusterObjectsArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:ClusterObjects", name, None, opts)
        self.crds = []
        self._provider: AdoptingProvider | None = None
        if not (join := args.cluster.join) or join.kubeconfig is not None:
            self._provider = AdoptingProvider(name, args.cluster.kubeconfig, self)
            (self._install_missing if join else self._install)(name, args)
        self.register_outputs({})

    @property
    def provider(self) -> pulumi.ProviderResource:
        """The provider for your own Kubernetes resources."""
        return self._require_provider().for_user()

    @property
    def adopting_provider(self) -> pulumi.ProviderResource:
        """The provider for monok8s's objects. They are retained, or a renamed one would be adopted and then deleted."""
        return self._require_provider()

    def _require_provider(self) -> AdoptingProvider:
        # With no provider, an object would go to whichever cluster the user's shell points at.
        if not self._provider:
            raise pulumi.RunError("a stack with only joinToken cannot make objects in its cluster; set joinKubeconfig")
        return self._provider

    def _install_missing(self, name: str, args: ClusterObjectsArgs) -> None:
        """Installs what an external cluster lacks. It is a step, since the set of resources cannot depend on that."""
        cluster = args.cluster
        objects = outputs.call(object_groups, cluster.endpoint, cluster.stack_id)
        request = outputs.call(ObjectsRequest, kubeconfig=cluster.kubeconfig, stack_id=cluster.stack_id, groups=objects)
        self.crds = [step(f"{name}-install", "objects", request, self).id]

    def _install(self, name: str, args: ClusterObjectsArgs) -> None:
        def add(
            manifest: dict[str, Any], annotations: dict[str, str], after: Sequence[pulumi.Resource]
        ) -> KubernetesObject:
            child = f"{name}-{manifest['metadata']['name']}"
            return KubernetesObject(child, manifest, annotations, self, self.adopting_provider, after)

        prerequisites = [add(crd, {"pulumi.com/waitFor": "condition=Established"}, []) for crd in crds.definitions()]
        self.crds = [crd.id for crd in prerequisites]
        prerequisites.append(add(workloads.namespace(), {}, []))
        parts = args.cluster.endpoint.apply(lambda endpoint: endpoint.rpartition(":"))
        choices = workloads.Choices(network_policy=args.cluster.config.network_policy)
        for make in (workloads.agent, workloads.controller):
            *access, workload = make((parts[0], parts[2]), _MANAGER, choices)
            # A node that is off must not block the update. The rollout checks that these pods work.
            add(workload, {"pulumi.com/skipAwait": "true"}, [add(manifest, {}, prerequisites) for manifest in access])
