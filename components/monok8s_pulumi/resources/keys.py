"""The Keys component, which generates or imports the stack's keys."""

from dataclasses import dataclass

import pulumi

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s_pulumi.resources.step import result, step
from monok8s_pulumi.steps.requests import KeepKeysRequest, KeysRequest, StackName
from monok8s_pulumi.workstation.keys import StackKeys


@dataclass(frozen=True, kw_only=True)
class KeysArgs:
    imported: pulumi.Input[str] | None = None
    """What `monok8s keys export` wrote, as a secret. Without it, keys are made once."""


def _read(imported: str) -> StackKeys | None:
    try:
        return documents.decode(imported, StackKeys, "the value") if imported else None
    except Failure as failure:
        raise pulumi.RunError(f"keys: {failure}. Set it with `monok8s keys import`") from None


class Keys(pulumi.ComponentResource):
    """The stack's id, its SSH keys and the key that signs its releases. A destroy leaves an encrypted copy."""

    value: pulumi.Output[StackKeys]
    imported: pulumi.Output[StackKeys | None]
    """Known in a preview, where `value` may not be."""

    def __init__(self, name: str, args: KeysArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Keys", name, None, opts)
        self.imported = pulumi.Output.secret(args.imported or "").apply(_read)
        stack = StackName(organization=pulumi.get_organization() or "", name=pulumi.get_stack())
        request = self.imported.apply(lambda keys: KeysRequest(imported=keys) if keys else KeysRequest(stack=stack))
        made = step(name, "keys", request, self, once=args.imported is None, secret_result=True, sees_last_result=True)
        self.value = result(made, StackKeys)
        kept = self.value.apply(lambda keys: KeepKeysRequest(keys=keys, stack=stack))
        step(f"{name}-copy", "stack-id", kept, self, undo="keep-keys")
        if pulumi.runtime.is_dry_run():
            self._told: pulumi.Output[None] = self.imported.apply(self._tell_of_rotation)
        self.register_outputs({})

    async def _tell_of_rotation(self, imported: StackKeys | None) -> None:
        if imported and imported.earlier and not await self.value.is_known():
            pulumi.log.info("each device that has earlier SSH keys gets the new ones (reloads sshd)", self)
