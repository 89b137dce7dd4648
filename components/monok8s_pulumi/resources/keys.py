from dataclasses import dataclass

import pulumi

from monok8s.model import documents
from monok8s_pulumi.resources.step import result, step
from monok8s_pulumi.steps.requests import KeysRequest
from monok8s_pulumi.workstation.keys import StackKeys


@dataclass(frozen=True, kw_only=True)
class KeysArgs:
    imported: pulumi.Input[str] | None = None
    """What `monok8s keys export` wrote, as a secret. Without it, keys are made once."""


def _request(imported: str) -> KeysRequest:
    return KeysRequest(imported=documents.decode(imported, StackKeys, "the config key `keys`") if imported else None)


class Keys(pulumi.ComponentResource):
    """The stack's id, its SSH keys and the key that signs its releases."""

    value: pulumi.Output[StackKeys]

    def __init__(self, name: str, args: KeysArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Keys", name, None, opts)
        request = pulumi.Output.secret(args.imported or "").apply(_request)
        self.value = result(step(name, "keys", request, self, secret_result=True, sees_last_result=True), StackKeys)
        self.register_outputs({})
