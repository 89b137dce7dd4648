"""The kubernetes providers: one that adopts monok8s's objects after a lost state, and one for the user that does not.

Older engines replace a resource that moves to another provider, which deletes its object unless it is retained. So the
user's resources stay on the provider that 3631a2f shared with them. monok8s's retained objects move to a second one,
and only in a program that asks for the user's.
"""

import importlib.metadata

import pulumi


def _provider(
    name: str, kubeconfig: pulumi.Output[str], upsert: pulumi.Input[str | None], parent: pulumi.Resource
) -> pulumi.ProviderResource:
    """Creates a kubernetes provider. Before 4.29, the SDK's own class cannot pass on `upsertExistingObjects`."""
    inputs = {
        "kubeconfig": kubeconfig,
        # Without it, a renewed kubeconfig would replace every object.
        "clusterIdentifier": "monok8s",
        # From 4.29 on the plugin refuses to create an object that exists, unless told.
        "upsertExistingObjects": upsert,
    }
    options = pulumi.ResourceOptions(parent=parent, version=importlib.metadata.version("pulumi-kubernetes"))
    return pulumi.ProviderResource("kubernetes", name, inputs, options)


class AdoptingProvider(pulumi.ProviderResource):
    """A reference to the provider that monok8s's objects use. It is not a resource itself."""

    def __init__(self, name: str, kubeconfig: pulumi.Output[str], parent: pulumi.Resource) -> None:
        super().__init__("kubernetes", "", {}, None, dependency=True)
        self.access, self._child_name, self._owner = kubeconfig, name, parent
        self._second: pulumi.ProviderResource | None = None
        self._settled = False
        is_split: pulumi.Output[bool] = pulumi.Output.from_input(self._is_split())
        self._first = _provider(name, kubeconfig, is_split.apply(lambda split: None if split else "true"), parent)
        vars(self)["urn"] = is_split.apply(lambda _: (self._second or self._first).urn)
        vars(self)["id"] = is_split.apply(lambda _: (self._second or self._first).id)

    async def _is_split(self) -> bool:
        """Whether the program asked for the user's provider. It waits until the program's body has ended."""
        await self.access.is_known()
        self._settled = True
        return self._second is not None

    def for_user(self) -> pulumi.ProviderResource:
        if not self._second:
            if self._settled:
                raise pulumi.RunError(
                    "`objects.provider` was first read inside an `apply`, when it was too late to separate it from "
                    "monok8s's own; read it once before, as in `provider = objects.provider`"
                )
            self._second = _provider(f"{self._child_name}-own", self.access, "true", self._owner)
        return self._first
