"""What the program hands to each step, and what the steps hand back."""

from typing import Any

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from monok8s.base.documents import Document, Record
from monok8s.config.rules.changes import Management, Profile
from monok8s.model.nodeconfig import NodeConfig, Role
from monok8s.model.policy import Selector
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.device.ssh import Host
from monok8s_pulumi.workstation.keys import StackKeys


class StackName(Record, frozen=True, kw_only=True):
    organization: str
    name: str


class KeysRequest(Document, frozen=True, kw_only=True):
    imported: StackKeys | None = None
    # Whose kept keys to look for. Unset with an import, so that its request stays as earlier releases made it.
    stack: StackName | UnsetType = UNSET


class KeepKeysRequest(Document, frozen=True, kw_only=True):
    keys: StackKeys
    stack: StackName


class BuilderRequest(Document, frozen=True, kw_only=True):
    # The id in it makes the step run before each build, on whichever workstation that is.
    recipe: Recipe
    boards: tuple[str, ...]


class BundleRequest(Document, frozen=True, kw_only=True):
    keys: StackKeys
    recipe: Recipe
    board: str


class LabRequest(Document, frozen=True, kw_only=True):
    lab: str
    subnet: str = ""
    avoid: tuple[str, ...] = ()
    # That of the cluster which the stack joins.
    endpoint: str = ""


class LabDeviceRequest(Document, frozen=True, kw_only=True):
    lab: str
    name: str
    address: str = ""
    reserved: tuple[str, ...] = ()
    # As the configuration gives it: a name or a directory.
    board: str = "lab"
    # Given for a stack that joins, whose devices may be on another lab's network.
    subnet: str = ""


class FlashOrder(Document, frozen=True, kw_only=True):
    keys: StackKeys
    recipe: Recipe
    node: NodeConfig
    board: str
    disk: str
    generation: int
    wipe: str
    authorized_keys: tuple[str, ...]
    depots: tuple[str, ...]
    lab: str
    serial: str = ""
    # With these, a running device of an earlier generation is taken out of its cluster and reinstalled.
    reinstalls: bool = False
    control_planes: tuple[Host, ...] = ()
    # That of someone else's cluster.
    kubeconfig: str = ""
    encrypt_data: bool = False


class FlashedWith(Record, frozen=True, kw_only=True):
    """The part of a FlashOrder that is read back from the state, as any release has written it."""

    node: NodeConfig
    authorized_keys: tuple[str, ...]
    keys: StackKeys
    disk: str = ""
    encrypt_data: bool = False


class Flashed(Record, frozen=True, kw_only=True):
    """A device as it was flashed, whatever the configuration has said since."""

    host: Host
    role: Role
    board: str
    endpoint: str
    stack_id: str
    install: str
    # A digest of the settings that it was given.
    settings: str
    # Unset for the bridge, so that the requests of a stack from before this field stay as they were.
    cni: str | UnsetType = UNSET
    # Set if the disk already held it, maybe with other labels and the like than the flash would have given it.
    taken_back: bool | UnsetType = UNSET


class Access(Record, frozen=True, kw_only=True):
    """How one install of a device is reached today."""

    install: str
    management: Management
    # The stack's public key.
    key: str

    def of(self, device: Flashed) -> Flashed:
        return replace(device, host=replace(device.host, address=self.management.address.partition("/")[0]))


class AccessRequest(Document, frozen=True, kw_only=True):
    keys: StackKeys
    device: Flashed
    as_flashed: Access
    wanted: Access


class Endpoint(Record, frozen=True, kw_only=True):
    endpoint: str
    virtual_ip: str
    # Those that have it. A later one has what it was flashed with.
    installs: tuple[str, ...]


class EndpointRequest(Document, frozen=True, kw_only=True):
    keys: StackKeys
    devices: tuple[Flashed, ...]
    wanted: Endpoint
    is_as_flashed: bool


class ClusterRequest(Document, frozen=True, kw_only=True):
    keys: StackKeys
    stack: str
    control_planes: tuple[Flashed, ...]


class MembersRequest(Document, frozen=True, kw_only=True):
    kubeconfig: str
    stack_id: str
    generations: dict[str, int]
    keys: StackKeys | None = None
    control_planes: tuple[Flashed, ...] = ()
    devices: tuple[Flashed, ...] = ()
    # Differs whenever the Nodes have stopped matching the devices. The step notes it on this OSUpgrade.
    repairs: str = ""
    upgrade: str = ""


class TrustRequest(Document, frozen=True, kw_only=True):
    keys: StackKeys
    devices: tuple[Flashed, ...]


class EncryptionRequest(Document, frozen=True, kw_only=True):
    keys: StackKeys
    control_planes: tuple[Flashed, ...]
    # The rollout's result, which makes the step run again whenever a node has been upgraded.
    rollout: str = ""


class ProfileRequest(Document, frozen=True, kw_only=True):
    keys: StackKeys
    device: Flashed
    profile: Profile
    as_flashed: Profile
    # Empty for a stack that has only a join token.
    kubeconfig: str = ""
    # It makes the step run again once a node that took no changes has been upgraded.
    release: str = ""


class RepositoryRequest(Document, frozen=True, kw_only=True):
    keys: StackKeys
    kubeconfig: str
    recipe: Recipe
    boards: tuple[str, ...]
    node_selector: Selector = Selector()
    # Under `join`, the one worker that serves the release repository.
    control_planes: tuple[Flashed, ...]
    deltas: bool = False


class FollowRequest(Document, frozen=True, kw_only=True):
    kubeconfig: str
    upgrade: str
    # Differs after every change, even one back to the release of the last run that succeeded.
    generation: int
    release: str
    # Differs after every run that returned before the rollout's end.
    unfinished_follows: int = 0


class Followed(Record, frozen=True, kw_only=True):
    # Empty if the nodes run different ones.
    release: str
    notice: str = ""
    # What was upgraded while it was watched, and how long that took.
    summary: str = ""


class JoinRequest(Document, frozen=True, kw_only=True):
    keys: StackKeys
    kubeconfig: str
    device: Flashed
    control_planes: tuple[Flashed, ...]


class JoinTerms(Record, frozen=True, kw_only=True):
    endpoint: str
    ca_cert_hash: str = ""
    token: str = ""
    kubeconfig: str = ""


class ExternalJoinRequest(Document, frozen=True, kw_only=True):
    keys: StackKeys
    terms: JoinTerms
    workers: tuple[Flashed, ...]
    # The stack's name, under which `activate` looks for the kubeconfig.
    stack: str = ""


class ObjectsRequest(Document, frozen=True, kw_only=True):
    kubeconfig: str
    stack_id: str
    # In the request, so that the step runs again when they change.
    groups: list[list[dict[str, Any]]]


class PushRequest(Document, frozen=True, kw_only=True):
    # Its tag changes with the source, which makes the step run again.
    image: str
    apt_proxy: str = ""
