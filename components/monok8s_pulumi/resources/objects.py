import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pulumi

from monok8s.base.errors import Failure
from monok8s.model import crds, workloads
from monok8s_pulumi.kube import ownership
from monok8s_pulumi.resources.cluster import Cluster
from monok8s_pulumi.resources.providers import AdoptingProvider
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.steps.objects import groups
from monok8s_pulumi.steps.requests import ObjectsRequest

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
        if isinstance(provider, AdoptingProvider) and not pulumi.runtime.is_dry_run():
            known = pulumi.Output.all(provider.access, manifest["apiVersion"], manifest["kind"], self.metadata)
            self._inherited: pulumi.Output[None] = known.apply(lambda values: self._inherit_fields(*values))

    async def _inherit_fields(self, kubeconfig: str, api_version: str, kind: str, metadata: dict[str, Any]) -> None:
        if ownership.is_shared(metadata):
            try:
                await asyncio.to_thread(ownership.unite, kubeconfig, api_version, kind, metadata)
            except Failure as failure:
                pulumi.log.warn(f"a lost state may still own fields of it: {failure}. Run `pulumi up` again", self)


@dataclass(frozen=True, kw_only=True)
class ClusterObjectsArgs:
    cluster: Cluster


class ClusterObjects(pulumi.ComponentResource):
    """The CRDs, the agent and the controller."""

    crds: list[pulumi.Output[str]]
    """The ids of what makes the CRDs. A preview knows them only if that has run before."""

    def __init__(self, name: str, args: ClusterObjectsArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:ClusterObjects", name, None, opts)
        self.crds = []
        self._provider: AdoptingProvider | None = None
        if not (join := args.cluster.join) or join.kubeconfig is not None:
            self._provider = AdoptingProvider(name, args.cluster.kubeconfig, self)
            (self._where_missing if join else self._own)(name, args)
        self.register_outputs({})

    @property
    def provider(self) -> pulumi.ProviderResource:
        """Reaches the cluster, for your own Kubernetes resources."""
        return self._reaching().for_user()

    @property
    def adopting_provider(self) -> pulumi.ProviderResource:
        """For monok8s's objects. They are retained, or a renamed one would be adopted and then deleted."""
        return self._reaching()

    def _reaching(self) -> AdoptingProvider:
        # With no provider, an object would go to whichever cluster the user's shell points at.
        if not self._provider:
            raise pulumi.RunError("a stack with only joinToken cannot make objects in its cluster; set joinKubeconfig")
        return self._provider

    def _where_missing(self, name: str, args: ClusterObjectsArgs) -> None:
        """A step, since the set of resources cannot depend on which objects have an owner already."""
        request = pulumi.Output.all(args.cluster.kubeconfig, args.cluster.endpoint, args.cluster.stack_id).apply(
            lambda v: ObjectsRequest(kubeconfig=v[0], stack_id=v[2], groups=groups(v[1], v[2]))
        )
        self.crds = [step(f"{name}-install", "objects", request, self).id]

    def _own(self, name: str, args: ClusterObjectsArgs) -> None:
        def add(
            manifest: dict[str, Any], annotations: dict[str, str], after: Sequence[pulumi.Resource]
        ) -> KubernetesObject:
            child = f"{name}-{manifest['metadata']['name']}"
            return KubernetesObject(child, manifest, annotations, self, self.adopting_provider, after)

        first = [add(crd, {"pulumi.com/waitFor": "condition=Established"}, []) for crd in crds.definitions()]
        self.crds = [crd.id for crd in first]
        first.append(add(workloads.namespace(), {}, []))
        parts = args.cluster.endpoint.apply(lambda endpoint: endpoint.rpartition(":"))
        for make in (workloads.agent, workloads.controller):
            *access, workload = make((parts[0], parts[2]), _MANAGER)
            # One node that is off must not hold the stack up. The rollout is what finds out whether they work.
            add(workload, {"pulumi.com/skipAwait": "true"}, [add(manifest, {}, first) for manifest in access])
