"""etcd's members, and whether the cluster can spare some of them."""

from collections.abc import Collection, Mapping

from monok8s.base.documents import Record
from monok8s.base.errors import Failure
from monok8s.model.versions import Version


class Member(Record, frozen=True, kw_only=True):
    # Empty until it has started once.
    name: str
    # In hexadecimal, as etcdctl takes it.
    id: str
    address: str
    healthy: bool = False
    leader: bool = False
    learner: bool = False
    version: str = ""
    database_bytes: int = 0


def voters(members: Collection[Member]) -> dict[str, bool]:
    """The voting members by name, and whether each is healthy."""
    return {member.name or member.address: member.healthy for member in members if not member.learner}


def is_last_on_old_minor(members: Collection[Member], name: str) -> bool:
    """Whether only this member is on an older minor. Upgrading it upgrades the cluster, which then refuses that one."""
    series = {member.name: Version.parse(member.version).series for member in members if member.version}
    own = series.pop(name, None)
    return bool(own and series and min(series.values()) > own)


def _has_quorum(healthy: Mapping[str, bool]) -> bool:
    return 2 * sum(healthy.values()) > len(healthy)


def _down(healthy: Mapping[str, bool]) -> str:
    return " and ".join(sorted(name for name, is_up in healthy.items() if not is_up))


def require_removable(healthy: Mapping[str, bool], leaving: Collection[str]) -> None:
    """Fails if removing `leaving` would lose the quorum. Remove members that are down first: each removal needs it."""
    if not (going := " and ".join(sorted(healthy.keys() & set(leaving)))):
        return
    staying = {name: is_up for name, is_up in healthy.items() if name not in leaving}
    if not staying:
        raise Failure(
            f"without {going} no control plane would hold the cluster's etcd. Keep one as it is until another has "
            "joined, or rebuild from a backup as docs/how-to/back-up-and-restore.md describes"
        )
    if not _has_quorum(healthy) or not _has_quorum(staying):
        raise Failure(
            f"without {going} etcd would have no quorum, with {_down(healthy)} down. Bring that back, or replace it "
            "first"
        )


def require_quorum_without(healthy: Mapping[str, bool], name: str) -> None:
    """Fails if stopping this member would lose the quorum because another is down. With none down it always passes."""
    if name in healthy and (down := _down({**healthy, name: True})) and not _has_quorum({**healthy, name: False}):
        raise Failure(f"etcd would lose its quorum without {name}, with {down} down; bring that back first")
