"""Wraps one call of `monok8s step` in a Pulumi resource."""

from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import pulumi
from pulumi_command import local

from monok8s.base import documents
from monok8s_pulumi.resources import outputs
from monok8s_pulumi.workstation import pathcheck

T = TypeVar("T")


@cache
def _require_cli_on_path() -> None:
    with outputs.as_run_error():
        if warning := pathcheck.check():
            pulumi.log.warn(warning)


def step(
    name: str,
    call: str,
    request: pulumi.Input[documents.Document],
    parent: pulumi.Resource,
    *,
    after: Sequence[pulumi.Resource] = (),
    once: bool = False,
    secret_result: bool = False,
    sees_last_result: bool = False,
    undo: str | None = None,
) -> local.Command:
    """Creates a resource that runs the step `call`, and again whenever its request changes, unless `once`.

    `undo` is the step to run on delete. A request with a secret in it is secret.
    """
    _require_cli_on_path()
    command = local.Command(
        name,
        create=f"exec monok8s step {call}",
        delete=f"exec monok8s step {undo}" if undo else None,
        stdin=pulumi.Output.from_input(request).apply(lambda value: documents.encode(value).decode() + "\n"),
        # Progress goes to standard error. The result goes to standard output, last, and is never logged.
        logging=local.Logging.STDERR,
        add_previous_output_in_env=sees_last_result,
        opts=pulumi.ResourceOptions(
            parent=parent,
            depends_on=list(after),
            ignore_changes=["stdin"] if once else None,
            additional_secret_outputs=["stdout"] if secret_result else None,
        ),
    )
    # `pulumi up --target` skips a new step that it does not name. Older engines then report a known output of None.
    vars(command)["stdout"] = command.stdout.apply(lambda text: pulumi.UNKNOWN if text is None else text)
    # The plugin previews an unknown secret request as empty. No real request is empty.
    vars(command)["stdin"] = command.stdin.apply(lambda text: text or pulumi.UNKNOWN)
    return command


def result(command: local.Command, kind: type[T]) -> pulumi.Output[T]:
    """The step's output, decoded as `kind`."""
    return command.stdout.apply(lambda text: documents.decode(text, kind, "a step's result"))
