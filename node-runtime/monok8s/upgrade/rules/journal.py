"""The journal, which is the host's record of a node upgrade, and how a boot recovers from it."""

from enum import Enum, StrEnum, auto

from monok8s.base.documents import Document
from monok8s.model.slot import Slot


class Stage(StrEnum):
    STAGING = "staging"
    STAGED = "staged"
    ARMED = "armed"
    TRIAL = "trial"
    COMMITTED = "committed"
    FINISHED = "finished"
    FAILED = "failed"


class UpgradeRequest(Document, frozen=True, kw_only=True):
    release: str
    bundle_url: str
    attempt: str
    flash_profile: str = ""
    keep_images: tuple[str, ...] = ()


class Journal(Document, frozen=True, kw_only=True):
    stage: Stage
    attempt: str
    release: str
    slot: Slot
    from_release: str
    armed_in_boot: str = ""
    # Set before a new minor of etcd may take a write from the API server. From then on that etcd and its data stay.
    etcd_served: bool = False
    # What the upgrade is waiting for, or why it failed.
    detail: str = ""
    # The service or static pod whose log would tell why the trial is still waiting.
    suspect: str = ""
    last_log: tuple[str, ...] = ()

    @property
    def is_open(self) -> bool:
        return self.stage in (Stage.ARMED, Stage.TRIAL, Stage.COMMITTED)


class Recovery(Enum):
    NOTHING = auto()
    BEGIN_TRIAL = auto()
    NOTE_COMMIT = auto()
    ROLL_BACK = auto()


def recovery(journal: Journal | None, *, booted: Slot, committed: Slot, boot_id: str) -> Recovery:
    """What this boot must do about a trial that an earlier boot armed."""
    if not journal or journal.stage not in (Stage.ARMED, Stage.TRIAL) or journal.armed_in_boot == boot_id:
        return Recovery.NOTHING
    if booted is not journal.slot:
        return Recovery.ROLL_BACK
    # The boot state is committed before the journal says so.
    return Recovery.NOTE_COMMIT if committed is journal.slot else Recovery.BEGIN_TRIAL
