"""The specs and statuses of our custom resources, except `NodeConfig`. The CRDs are generated from these types."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta

from monok8s.base.documents import Record
from monok8s.model.conditions import Condition
from monok8s.model.initreport import InitPhase
from monok8s.model.policy import Drain, FlashProfile, HealthCheck, Selector, Timeouts, Window, doc


class CatalogSource(Record, frozen=True, kw_only=True, omit_defaults=True):
    url: Annotated[str, doc("An HTTP URL of the catalog.")] = ""
    inline: Annotated[str, doc("The catalog itself.")] = ""
    config_map_ref: Annotated[str, doc("A ConfigMap in this namespace whose only value is the catalog.")] = ""


class UpgradeSpec(Record, frozen=True, kw_only=True, omit_defaults=True):
    desired_version: Annotated[
        str, Meta(min_length=1, description="A release id, or a version for the catalog's newest build of it.")
    ]
    catalog: Annotated[CatalogSource, doc("Where the releases are listed; give one of the three.")] = CatalogSource()
    flash_profile: Annotated[
        FlashProfile, doc("How long a slot's write rests, to leave the disk to etcd: `fast`, `balanced` or `safe`.")
    ] = "balanced"
    node_selector: Annotated[Selector, doc("Narrows the nodes that have the node-control label.")] = Selector()
    skip_while_down: Annotated[
        tuple[str, ...], doc("Nodes that are left out while they are not Ready, and catch up when they are.")
    ] = ()
    max_unavailable: Annotated[
        int, Meta(ge=1), doc("How many selected nodes may be rebooting or down at once; the default is 1.")
    ] = 1
    paused: Annotated[bool, doc("While true, no node begins to stage or to drain.")] = False
    window: Annotated[Window, doc("When a node may begin to stage or to drain; the default is always.")] = Window()
    health_checks: Annotated[
        tuple[HealthCheck, ...], Meta(max_length=32), doc("What must hold before and after each node.")
    ] = ()
    drain: Annotated[Drain, doc("How a node's pods leave before its reboot.")] = Drain()
    timeouts: Annotated[Timeouts, doc("Each as in `90s`, `5m` or `1h30m`.")] = Timeouts()


class UpgradePhase(StrEnum):
    PENDING = "Pending"
    ROLLING_OUT = "RollingOut"
    # By `paused` or the window.
    HELD = "Held"
    # Needs an operator's action, and then continues by itself.
    STALLED = "Stalled"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class UpgradeStatus(Record, frozen=True, kw_only=True):
    phase: Annotated[str, doc(f"One of {', '.join(UpgradePhase)}.")] = ""
    resolved_version: Annotated[str, doc("The id of the release that nodes are moved to.")] = ""
    reason: Annotated[str, doc("The message's cause in one word.")] = ""
    message: Annotated[str, doc("What the rollout is doing, or why it stopped.")] = ""
    upgraded: Annotated[str, doc("How many of the selected nodes run that release, as in `1/2`.")] = ""
    observed_generation: Annotated[int, doc("The generation that the phase is about.")] = 0
    started_at: Annotated[str, doc("When this rollout was first seen, which orders it among others.")] = ""
    completed_at: Annotated[str, doc("When this generation first succeeded.")] = ""
    conditions: Annotated[tuple[Condition, ...], doc("`Complete`, `Progressing` and `Degraded`.")] = ()


class Step(StrEnum):
    IDLE = "Idle"
    STAGE = "Stage"
    CHECK_BEFORE = "CheckBefore"
    DRAIN = "Drain"
    BOOT = "Boot"
    CHECK_AFTER = "CheckAfter"
    ADDONS = "Addons"
    HALT = "Halt"


UPGRADE_STEPS = (Step.STAGE, Step.CHECK_BEFORE, Step.DRAIN, Step.BOOT, Step.CHECK_AFTER)


class SourceRef(Record, frozen=True, kw_only=True):
    name: str = ""
    namespace: str = ""


class ProgressSpec(Record, frozen=True, kw_only=True):
    """What the controller requests of one node. Steps are plain strings, so that any release can read them."""

    node_name: Annotated[str, doc("The node.")]
    source_ref: Annotated[SourceRef, doc("The OSUpgrade that upgrades it.")] = SourceRef()
    retry_nonce: Annotated[str, doc("Change it to try a failed node upgrade again.")] = ""
    step: Annotated[str, doc(f"What the controller asks for: one of {', '.join(Step)}.")] = Step.IDLE
    step_began: Annotated[str, doc("When it first asked for that.")] = ""
    target: Annotated[str, doc("The release at the end of the path.")] = ""
    passed: Annotated[tuple[str, ...], doc("The releases already reached on the way there.")] = ()
    path: Annotated[tuple[str, ...], doc("The releases still to boot, starting with this attempt's.")] = ()
    bundle_url: Annotated[str, doc("The URL of this attempt's release bundle.")] = ""
    flash_profile: Annotated[str, doc("The OSUpgrade's flash profile when this attempt began.")] = ""
    keep_images: Annotated[tuple[str, ...], doc("The add-ons' images, which the node must not drop.")] = ()
    started_at: Annotated[str, doc("When the first attempt towards this target began.")] = ""
    attempt: Annotated[str, doc("When this attempt began, which also names it.")] = ""
    attempt_nonce: Annotated[str, doc("`retryNonce` as it was when this attempt began.")] = ""
    retries: Annotated[int, doc("How many retries were asked for on the way to this target.")] = 0
    interrupted: Annotated[str, doc("The attempt whose drain was interrupted. A second such drain halts.")] = ""
    heartbeat: Annotated[int, doc("The most seconds that the agent may leave between two reports in an upgrade.")] = 0
    halted_in: Annotated[str, doc("The step in which the upgrade was halted.")] = ""
    halt_reason: Annotated[str, doc("Why it was halted.")] = ""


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
    phase: Annotated[str, doc(f"One of {', '.join(Phase)}.")] = ""
    attempt: Annotated[str, doc("The attempt that the phase is about.")] = ""
    current_version: Annotated[str, doc("The release that is running.")] = ""
    target_version: Annotated[str, doc("The release at the end of the path.")] = ""
    planned_path: Annotated[tuple[str, ...], doc("Every release on the way there.")] = ()
    current_step: Annotated[int, doc("This attempt's position in `plannedPath`, from 1.")] = 0
    current_from: Annotated[str, doc("The release that this attempt upgrades from.")] = ""
    current_to: Annotated[str, doc("The release that this attempt boots.")] = ""
    inactive_partition: Annotated[str, doc("The root partition that is not running.")] = ""
    addons_version: Annotated[str, doc("The release whose kube-proxy and CoreDNS this control plane applied.")] = ""
    etcd_leader: Annotated[bool, doc("Whether this node's etcd member leads.")] = False
    failure_reason: Annotated[str, doc("Why the upgrade failed.")] = ""
    last_log: Annotated[tuple[str, ...], doc("The last lines of the logs about that failure.")] = ()
    message: Annotated[str, doc("What the node is waiting for.")] = ""
    retry_count: Annotated[int, doc("How many retries were asked for on the way to this target.")] = 0
    observed_retry_nonce: Annotated[str, doc("The `retryNonce` of this attempt.")] = ""
    started_at: Annotated[str, doc("When the first attempt towards this target began.")] = ""
    last_updated_at: Annotated[str, doc("When the agent last reported, as it keeps doing during an upgrade.")] = ""
    completed_at: Annotated[str, doc("When the node reached the target, or failed.")] = ""
    conditions: Annotated[tuple[Condition, ...], doc("`Complete`, `Progressing` and `Degraded`.")] = ()


class ConfigStatus(Record, frozen=True, kw_only=True):
    phase: Annotated[str, doc(f"How far `ctl init` has come: one of {', '.join(InitPhase)}.")] = ""
    observed_generation: Annotated[int, doc("The generation that the phase is about; 0 if the spec is yours.")] = 0
    applied_steps: Annotated[tuple[str, ...], doc("The steps that it has finished, by name.")] = ()
    message: Annotated[str, doc("The step that failed, and why.")] = ""
    conditions: Annotated[tuple[Condition, ...], doc("`Ready`, `Progressing` and `Degraded`.")] = ()


class Metadata(Record, frozen=True, kw_only=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    resource_version: str = ""
    creation_timestamp: str = ""
    annotations: dict[str, str] = {}


class Upgrade(Record, frozen=True, kw_only=True):
    metadata: Metadata
    spec: UpgradeSpec
    status: UpgradeStatus = UpgradeStatus()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def reference(self) -> SourceRef:
        return SourceRef(name=self.name, namespace=self.metadata.namespace)

    @property
    def observed(self) -> bool:
        return self.status.observed_generation == self.metadata.generation

    @property
    def completed(self) -> bool:
        return self.observed and bool(self.status.completed_at)


class Progress(Record, frozen=True, kw_only=True):
    metadata: Metadata = Metadata()
    spec: ProgressSpec
    status: ProgressStatus = ProgressStatus()

    @property
    def phase(self) -> str:
        """The agent's phase, or empty until it has seen this attempt."""
        return self.status.phase if self.status.attempt == self.spec.attempt else ""

    @property
    def in_flight(self) -> bool:
        return self.spec.step in UPGRADE_STEPS
