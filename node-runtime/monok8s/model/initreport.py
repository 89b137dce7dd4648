"""How far `ctl init` has come in this boot. The agent publishes it as the node's MonoKSConfig."""

from enum import StrEnum

from monok8s.base.documents import Document
from monok8s.model.nodeconfig import NodeConfig


class InitPhase(StrEnum):
    RUNNING = "Running"
    # For a token, or for its stack to enrol it.
    WAITING = "Waiting"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class InitReport(Document, frozen=True, kw_only=True):
    phase: str
    applied_steps: tuple[str, ...] = ()
    failure: str = ""
    # Without its secrets.
    config: NodeConfig = NodeConfig()
