"""The node's part: its table in the kernel, and the addresses that its pods hold."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import msgspec

from monok8s.base import errors, files, paths
from monok8s.base.documents import Record
from monok8s.base.process import run, succeeds
from monok8s.model.nodeconfig import NodeConfig
from monok8s.networkpolicy.rules import ruleset
from monok8s.networkpolicy.rules.policies import PodId
from monok8s.system import inotify
from monok8s.system.rules import network

_LEASES = Path(network.LEASES, network.NAME)
# The CNI library keeps there what the runtime has told it of each pod.
_RESULTS = Path("/var/lib/cni/results")
_LOCK = paths.RUN / "network-policy.lock"
# With no policy known, pods wait no longer than this for an agent that does not come.
_WAIT_FOR_AGENT = 120


class _Result(Record, frozen=True, kw_only=True):
    cni_args: tuple[tuple[str, str], ...] = ()


def close_at_boot(config: NodeConfig) -> None:
    """Keeps the pods off the network until the agent has read the policies, which may have changed meanwhile."""
    # A control plane that forms its cluster has no policy, and no agent yet.
    is_new = config.is_control_plane and not paths.CNI_CONFIG.exists()
    with files.locked(_LOCK):
        if paths.POLICIES_READ.exists() or is_new or not (config.uses_bridge and config.enable_node_control):
            return
        if paths.HAS_POLICIES.exists():
            run("nft", "--file=-", stdin=ruleset.closed())
            return
        with errors.tolerating("hold the pods' network until the agent has started"):
            run("nft", "--file=-", stdin=ruleset.closed(_WAIT_FOR_AGENT))


class Host:
    """As the agent sees it from its pod: its files are under `root`, and `nft` is the command that runs its own."""

    def __init__(self, root: Path, nft: Sequence[str]) -> None:
        self._root, self._nft = root, nft

    def _at(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def notify(self, changed: threading.Event) -> None:
        watched = [self._at(directory) for directory in (_LEASES, _RESULTS)]
        for directory in watched:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        inotify.notify([directory / inotify.ANY for directory in watched], changed)

    def _holder(self, lease: Path) -> PodId | None:
        sandbox, interface = lease.read_text().split()
        if sandbox == network.GATE_SANDBOX:
            return None
        result = self._at(_RESULTS) / f"{network.NAME}-{sandbox}-{interface}"
        given = dict(msgspec.json.decode(result.read_bytes(), type=_Result).cni_args)
        return PodId(given["K8S_POD_NAMESPACE"], given["K8S_POD_NAME"], given["K8S_POD_UID"])

    def attached(self) -> dict[str, PodId | None]:
        """The pod that holds each address. None stands for the check of a trial's gate."""
        found = {}
        for lease in self._at(_LEASES).glob("*"):
            # The directory also has a lock, and a pod may be half made or half gone.
            with suppress(OSError, ValueError, KeyError):
                found[str(ip_address(lease.name))] = self._holder(lease)
        return found

    def had_policies(self) -> bool:
        return self._at(paths.HAS_POLICIES).exists()

    def has_table(self) -> bool:
        return succeeds(*self._nft, f"list set {ruleset.TABLE} pods")

    def load(self, text: str) -> None:
        with files.locked(self._at(_LOCK)):
            if text != ruleset.OPEN:
                files.write(self._at(paths.HAS_POLICIES), "")
            run(*self._nft, "--file=-", stdin=text)
            if text == ruleset.OPEN:
                files.remove(self._at(paths.HAS_POLICIES))
            self._at(paths.POLICIES_READ).touch()
