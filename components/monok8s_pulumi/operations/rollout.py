"""Steers a rollout that has halted."""

import secrets
from collections.abc import Iterator, Sequence

from monok8s.base.errors import Failure
from monok8s.model.resources import Step
from monok8s_pulumi.kube import access
from monok8s_pulumi.operations.stack import Stack


def retry(stack: Stack, names: Sequence[str]) -> Iterator[str]:
    """Has these halted nodes try again, or all with no names. Yields each name."""
    api = access.connect(stack.kubeconfig)
    specs = [progress.spec for progress in api.all_progress().values()]
    halted = [spec.node_name for spec in specs if spec.step == Step.HALT and stack.owns(spec.source_ref.name)]
    if not halted:
        raise Failure("no node has failed its upgrade; see `monok8s status`")
    if others := [name for name in names if name not in halted]:
        raise Failure(f"{', '.join(others)} has not failed its upgrade; name {' or '.join(halted)}, or no node for all")
    for name in names or halted:
        api.set_retry_nonce(name, secrets.token_hex(4))
        yield name
