"""The installer's requests, and the decision whether it may write a disk."""

from enum import Enum, auto

from monok8s.base.documents import Document, Record
from monok8s.base.errors import Failure
from monok8s.boot.rules import bootstate
from monok8s.release.rules.manifest import Manifest


class Seed(Document, frozen=True, kw_only=True):
    """The SSH keys and address for an installer or a rescue system, stored beside it."""

    # One or more lines.
    authorized_key: str
    host_key: str
    # With its prefix length. Without one, DHCP is asked.
    address: str = ""
    gateway: str = ""
    # Empty for the board's.
    interface: str = ""


class Encryption(Record, frozen=True, kw_only=True):
    recovery_key: str
    # The seed lies on the disk in the clear, so it gets a host key that the running node is not known by.
    rescue_key: str
    earlier_keys: tuple[str, ...] = ()


class NewKeys(Document, frozen=True, kw_only=True):
    authorized_key: str
    host_key: str
    # The stack's earlier public keys.
    dropped: tuple[str, ...] = ()
    # Counts only on a device whose data is encrypted.
    encryption: Encryption | None = None


class Identity(Record, frozen=True, kw_only=True):
    stack: str
    device: str
    generation: int

    def is_same_device(self, other: "Identity") -> bool:
        """In any generation."""
        return (self.stack, self.device) == (other.stack, other.device)


class Install(Record, frozen=True, kw_only=True):
    """What a flash left on a disk."""

    identity: Identity
    # Random, so that each flash changes the disk's fingerprint.
    nonce: str
    finished: bool = False

    def pack(self) -> bytes:
        who = self.identity
        return bootstate.pack(
            format=bootstate.FORMAT,
            stack=who.stack,
            device=who.device,
            generation=str(who.generation),
            install=self.nonce,
        )


class Claim(Document, frozen=True, kw_only=True):
    identity: Identity
    disk: str
    wipe: str = ""


class FlashRequest(Document, frozen=True, kw_only=True):
    """The first line of a flash. The manifest's files follow it."""

    claim: Claim
    manifest: Manifest
    cluster_env: str
    host_key: str
    authorized_keys: tuple[str, ...]
    release_key: str
    encryption: Encryption | None = None


class Survey(Record, frozen=True, kw_only=True):
    install: Install | None
    holds_data: bool
    fingerprint: str


class Verdict(Enum):
    WRITE = auto()
    KEEP = auto()


def find_install(read: bootstate.ReadSector) -> Install | None:
    values = bootstate.unpack(read(bootstate.IDENTITY))
    if values.get("format") != bootstate.FORMAT or not values.get("generation", "").isdecimal():
        return None
    nonce = values.get("install", "")
    state = bootstate.state(read)
    # The mark after the boot state keeps a disk with a damaged boot state from passing for an unfinished one.
    finished = bootstate.unpack(read(bootstate.INSTALLED)).get("install") == nonce
    identity = Identity(
        stack=values.get("stack", ""), device=values.get("device", ""), generation=int(values["generation"])
    )
    return Install(identity=identity, nonce=nonce, finished=finished or (state is not None and state.install == nonce))


def judge(claim: Claim, survey: Survey) -> Verdict:
    """Decides to write or to keep the disk. Raises if it holds other data and `wipe` does not name it."""
    wanted, found = claim.identity, survey.install
    if found and found.identity.is_same_device(wanted):
        keep = found.finished and found.identity.generation >= wanted.generation
        return Verdict.KEEP if keep else Verdict.WRITE
    if not survey.holds_data or claim.wipe == survey.fingerprint:
        return Verdict.WRITE
    if not found:
        cause, way_back = "holds data that monok8s did not write", ""
    elif found.identity.stack == wanted.stack:
        cause, way_back = f"holds this stack's device {found.identity.device}", "Check the devices' addresses. "
    else:
        cause = f"holds the device {found.identity.device} of another stack ({found.identity.stack})"
        way_back = "If that is this stack and its state was lost, restore the state or run `monok8s keys import`. "
    stale = f"`wipe: {claim.wipe}` names another disk, or this one before it last changed. " if claim.wipe else ""
    raise Failure(
        f"refusing to flash {wanted.device}: {claim.disk} {cause}. Nothing was written. {stale}{way_back}"
        f"To erase it for good, set devices.{wanted.device}.wipe to {survey.fingerprint}"
    )
