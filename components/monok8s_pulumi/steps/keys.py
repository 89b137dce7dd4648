"""Makes the stack's keys, and keeps them when the stack is destroyed."""

import logging
import os
from pathlib import Path

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT
from monok8s_pulumi.steps.requests import KeepKeysRequest, KeysRequest
from monok8s_pulumi.workstation import project
from monok8s_pulumi.workstation.keptkeys import KeptKeys
from monok8s_pulumi.workstation.keys import StackKeys

log = logging.getLogger(__name__)


def _kept() -> KeptKeys:
    return KeptKeys(file.parent if (file := project.file()) else Path.cwd())


def make(request: KeysRequest) -> StackKeys:
    """Keys are made once. Only an import replaces them."""
    if request.imported:
        return request.imported
    if previous := os.environ.get(PREVIOUS_OUTPUT):
        return documents.decode(previous, StackKeys, "the stack's keys")
    if request.stack and (kept := _kept().find(request.stack.name, request.stack.organization)):
        log.info("using the keys that were kept when this stack was destroyed")
        return kept
    return StackKeys.generate()


def stack_id(request: KeepKeysRequest) -> str:
    """Puts the id into the state unencrypted, which is how `keep` finds a stack that was renamed."""
    return request.keys.stack_id


def keep(request: KeepKeysRequest) -> None:
    """If this fails, so does `pulumi destroy`, with the keys still in the state."""
    try:
        file = _kept().keep(request.keys, request.stack.organization, request.stack.name)
    except (Failure, OSError) as failure:
        raise Failure(
            f"could not keep a copy of the stack's keys, so they stay in its state: {failure}. Correct that, and run "
            "this again. A passphrase must be in PULUMI_CONFIG_PASSPHRASE, or in the file that "
            "PULUMI_CONFIG_PASSPHRASE_FILE names"
        ) from None
    log.info("kept the keys, encrypted, in %s; the next `pulumi up` takes the devices back with them", file)
