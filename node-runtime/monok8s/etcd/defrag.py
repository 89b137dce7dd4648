"""Gives the space of deleted and overwritten objects back, and clears the alarm of a full database."""

import logging

from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure
from monok8s.base.units import MIB
from monok8s.etcd import client as etcd
from monok8s.etcd.rules.quorum import require_quorum_without
from monok8s.system import space

log = logging.getLogger(__name__)
_TIMEOUT = 900


def _ask(*arguments: str) -> str:
    return etcd.etcdctl(*arguments, f"--command-timeout={_TIMEOUT}s", timeout=_TIMEOUT + 30)


def _compact() -> None:
    """The API server compacts too, but not during an alarm, since it must first write a key."""
    try:
        _ask("compact", str(etcd.status()["header"]["revision"]), "--physical")
    except CommandFailure as failure:
        if "has been compacted" not in failure.output:
            raise


def run(name: str) -> None:
    """Defragments this node's member, which answers nothing meanwhile."""
    # An alarm makes every member unhealthy, so here it is enough that one answers.
    require_quorum_without({m.name or m.address: bool(m.version) for m in etcd.members() if not m.learner}, name)
    if "CORRUPT" in _ask("alarm", "list"):
        raise Failure("etcd has found a member's data corrupt; replace that control plane, or restore a backup")
    before = etcd.status()["dbSize"]
    _compact()
    # etcd writes a second file, and then replaces the first.
    space.require_free(etcd.status()["dbSizeInUse"], "the defragmented database", reserve=64 * MIB)
    _ask("defrag")
    after = etcd.status()["dbSize"]
    log.info("etcd's database went from %.1f to %.1f MiB", before / MIB, after / MIB)
    if after >= etcd.quota():
        raise Failure("etcd's database is still full; delete objects, which it still allows, and run this again")
    _ask("alarm", "disarm")
