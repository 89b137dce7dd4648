"""The specs and statuses of OSUpgrade and OSUpgradeProgress. Their CRDs are made from these."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta

from monok8s.model.documents import Record


def _doc(description: str) -> Meta:
    return Meta(description=description)


class Requirement(Record, frozen=True, kw_only=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    def matches(self, labels: dict[str, str]) -> bool:
        found = (
            self.key in labels if self.operator.endswith(("Exist", "Exists")) else labels.get(self.key) in self.values
        )
        return found == (self.operator in ("In", "Exists"))


class Selector(Record, frozen=True, kw_only=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: dict[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(r.matches(labels) for r in self.match_expressions)


class CatalogSource(Record, frozen=True, kw_only=True, omit_defaults=True):
    url: Annotated[str, _doc("An HTTP URL of the catalog.")] = ""
    inline: Annotated[str, _doc("The catalog itself.")] = ""
    config_map_ref: Annotated[str, _doc("A ConfigMap in this namespace whose only value is the catalog.")] = ""


class UpgradeSpec(Record, frozen=True, kw_only=True, omit_defaults=True):
    desired_version: Annotated[
        str, Meta(min_length=1, description="A release id, or a version for the catalog's newest build of it.")
    ]
    catalog: Annotated[CatalogSource, _doc("Where the releases are listed; give one of the three.")] = CatalogSource()
    flash_profile: Annotated[
        Literal["fast", "balanced", "safe"], _doc("Has no effect: a slot is always written in small synced pieces.")
    ] = "balanced"
    node_selector: Annotated[Selector, _doc("Narrows the nodes that have the node-control label.")] = Selector()


class UpgradePhase(StrEnum):
    PENDING = "Pending"
    ROLLING_OUT = "RollingOut"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class UpgradeStatus(Record, frozen=True, kw_only=True):
    phase: Annotated[str, _doc(f"One of {', '.join(UpgradePhase)}.")] = ""
    resolved_version: Annotated[str, _doc("The id of the release that nodes are moved to.")] = ""
    reason: Annotated[str, _doc("The message's cause in one word.")] = ""
    message: Annotated[str, _doc("What the rollout is doing, or why it stopped.")] = ""
    observed_generation: Annotated[int, _doc("The generation that the phase speaks of.")] = 0


class Step(StrEnum):
    IDLE = "Idle"
    STAGE = "Stage"
    DRAIN = "Drain"
    BOOT = "Boot"
    ADDONS = "Addons"
    HALT = "Halt"


class SourceRef(Record, frozen=True, kw_only=True):
    name: str = ""
    namespace: str = ""


class ProgressSpec(Record, frozen=True, kw_only=True):
    """Steps and phases are plain text here, so that one release reads what another wrote."""

    node_name: Annotated[str, _doc("The node.")]
    source_ref: Annotated[SourceRef, _doc("The OSUpgrade that moves it.")] = SourceRef()
    retry_nonce: Annotated[str, _doc("Change it to try a failed hop again.")] = ""
    step: Annotated[str, _doc(f"What the controller asks for: one of {', '.join(Step)}.")] = Step.IDLE
    target: Annotated[str, _doc("The release at the end of the path.")] = ""
    path: Annotated[tuple[str, ...], _doc("The releases still to boot, this hop's first.")] = ()
    bundle_url: Annotated[str, _doc("This hop's bundle.")] = ""
    attempt: Annotated[str, _doc("When this hop began, which also names it.")] = ""
    attempt_nonce: Annotated[str, _doc("`retryNonce` as it was when this hop began.")] = ""
    drain_deadline: Annotated[str, _doc("When the drain is given up.")] = ""
    halt_reason: Annotated[str, _doc("Why the hop was halted.")] = ""


class Phase(StrEnum):
    IDLE = "Idle"
    STAGING = "Staging"
    STAGED = "Staged"
    DRAINING = "Draining"
    REBOOTING = "Rebooting"
    VERIFYING = "Verifying"
    FINISHING = "Finishing"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class ProgressStatus(Record, frozen=True, kw_only=True):
    phase: Annotated[str, _doc(f"One of {', '.join(Phase)}.")] = ""
    attempt: Annotated[str, _doc("The attempt that the phase speaks of.")] = ""
    current_version: Annotated[str, _doc("The release that is running.")] = ""
    target_version: Annotated[str, _doc("The release at the end of the path.")] = ""
    planned_path: Annotated[tuple[str, ...], _doc("The releases on the way there.")] = ()
    current_from: Annotated[str, _doc("The release that this hop leaves.")] = ""
    current_to: Annotated[str, _doc("The release that this hop boots.")] = ""
    inactive_partition: Annotated[str, _doc("The root partition that is not running.")] = ""
    addons_version: Annotated[str, _doc("The release whose kube-proxy and CoreDNS this control plane applied.")] = ""
    failure_reason: Annotated[str, _doc("Why the hop failed.")] = ""
    message: Annotated[str, _doc("What the node is waiting for.")] = ""
    observed_retry_nonce: Annotated[str, _doc("The `retryNonce` of this attempt.")] = ""


class Progress(Record, frozen=True, kw_only=True):
    spec: ProgressSpec
    status: ProgressStatus = ProgressStatus()

    @property
    def phase(self) -> str:
        """Empty until the agent has seen this attempt."""
        return self.status.phase if self.status.attempt == self.spec.attempt else ""
