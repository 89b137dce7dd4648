"""The part of a restore that erases, once the backup is unpacked and every control plane is copied."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import yaml

from monok8s.base.errors import Failure
from monok8s.base.retry import once_reachable
from monok8s.cluster.rules import restore as restoreconfig
from monok8s.cluster.rules.membership import Enrolment
from monok8s.etcd.rules import backups, controlplane_files
from monok8s.kube.rules import staticpod
from monok8s_pulumi.device import backupfile
from monok8s_pulumi.device.backupfile import Backup
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.operations.restoreplan import Plan

log = logging.getLogger(__name__)


@contextmanager
def before_any_change() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise Failure(f"{failure}. Nothing was changed") from None


def _save_here(node: NodeClient, backup: Backup, stack: str) -> None:
    stem = f"{stack}-{node.name}-before-restore-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    names = (Path(f"{stem}{f'-{number}' if number else ''}.backup") for number in count())
    file = next(name for name in names if not name.exists())
    backupfile.write(file, backup, node.keys, node.authorized_keys())
    log.info("%s: what it held is kept in %s", node.name, file.resolve())


def _keep(node: NodeClient, stack: str) -> None:
    log.info("%s: stopping its control plane, and copying its etcd", node.name)
    if isinstance(kept := node.etcd.stop_and_keep(), Backup):
        _save_here(node, kept, stack)
    elif kept:
        log.info("%s: what it held is kept; `monok8s backup --from %s` fetches it", node.name, kept)
    else:
        log.info("%s: its etcd holds no cluster that can be read; its keys and files are kept", node.name)


def _keep_all(nodes: Sequence[NodeClient], stack: str) -> None:
    for done, node in enumerate(nodes, 1):
        try:
            _keep(node, stack)
        except BaseException as error:
            for stopped in nodes[:done]:
                try:
                    stopped.etcd.start_again()
                except Failure as failure:
                    log.warning("warning: %s. Reboot it to start its control plane again", failure)
            if isinstance(error, Failure | OSError):
                raise Failure(f"could not copy etcd on {node.name}, so nothing was erased: {error}") from None
            raise


def _flags_now(node: NodeClient, component: str) -> dict[str, str]:
    manifest = node.etcd.read(f"{controlplane_files.MANIFESTS}/{component}.yaml")
    return staticpod.flags(yaml.safe_load(manifest.content)) if manifest else {}


def _warn_of_dropped_flags(node: NodeClient, plan: Plan) -> None:
    dropped = restoreconfig.dropped_flags(plan.configuration[0])
    # kubeadm's own flags for etcd change with its version.
    for component in (name for name in controlplane_files.COMPONENTS if name != "etcd"):
        with suppress(Failure):
            before = plan.extras.flags.get(component, {}).keys()
            dropped += [f"{component} --{name}" for name in sorted(before - _flags_now(node, component).keys())]
    if dropped:
        log.warning(
            "warning: the restored control plane lacks these flags, which were typed into a manifest or name the old "
            "machines: %s. Put those that you need into the ConfigMap kubeadm-config",
            ", ".join(dropped),
        )


def replace_etcd(nodes: Sequence[NodeClient], plan: Plan, stack: str) -> None:
    """Forms the cluster on the first of the control planes, and leaves the others fresh. May be run again."""
    first = nodes[0]
    for node in nodes:
        once_reachable(node.status)
    with before_any_change():
        plan.require_etcd(first.release().images["etcd"].tag)
        customized = restoreconfig.has_additions(plan.kept_configuration[0]) or not plan.kube_proxy
        first.etcd.require_restorable(customized=customized)
    revision = backups.next_revision(
        [plan.summary.revision, *(node.etcd.revision() for node in nodes)], datetime.now(UTC)
    )
    log.info("%s: unpacking the snapshot", first.name)
    first.etcd.stage(plan.contents(revision), plan.backup.snapshot)
    used = [node for node in nodes if once_reachable(node.status).attempted]
    _keep_all(used, stack)
    for node in used:
        log.info("%s: erasing its cluster", node.name)
        node.abandon()
    log.info("%s: forming the cluster from the snapshot", first.name)
    first.enrol(Enrolment(restore=True))
    _warn_of_dropped_flags(first, plan)
