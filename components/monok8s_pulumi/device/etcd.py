"""A control plane's part in a backup or a restore. `NodeClient.etcd` chooses the class by the node's protocol."""

import logging
import shlex
from contextlib import suppress
from functools import cached_property

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.cluster import virtualip
from monok8s.etcd.rules import backups, controlplane_files
from monok8s.etcd.rules import database as etcddb
from monok8s.etcd.rules.backups import (
    API_SERVER_PROCESS,
    ETCD_PROCESS,
    PKI_FILES,
    Contents,
    ControlPlaneFiles,
    Facts,
    Snapshot,
)
from monok8s.etcd.rules.controlplane_files import MAX_FILE, File
from monok8s_pulumi.device import backupfile
from monok8s_pulumi.device.backupfile import Backup
from monok8s_pulumi.device.ssh import Connection

log = logging.getLogger(__name__)
_DATABASE = "member/snap/db"
_READ = 'if [ -f "$0" ]; then stat -L -c %a "$0" && head -c "$1" "$0"; fi'
_STOP = f"""
for service in bootstrap {virtualip.SERVICE} kubelet; do rc-service --ifstarted $service stop >&2 || exit; done
rm -f {paths.BOOTSTRAPPED}
pkill -KILL --full {shlex.quote(API_SERVER_PROCESS)}
pkill -TERM --full {shlex.quote(ETCD_PROCESS)}
for second in $(seq 60); do pgrep --full {shlex.quote(ETCD_PROCESS)} >/dev/null || exit 0; sleep 1; done
echo "etcd does not stop" >&2; exit 1
"""


class Etcd:
    def __init__(self, ssh: Connection) -> None:
        self._ssh, self._name = ssh, ssh.host.name

    @cached_property
    def facts(self) -> Facts:
        return self._ssh.ask(Facts, "backup", "facts")

    def read(self, path: str) -> File | None:
        mode, _, content = self._ssh.run("sh", "-c", _READ, path, str(MAX_FILE + 1)).partition(b"\n")
        return File(content=content, mode=int(mode, 8) & 0o777) if mode else None

    def snapshots(self) -> list[Snapshot]:
        return self._ssh.ask(list[Snapshot], "backup", "list")

    def fetch(self, stored: str) -> Backup:
        """Fetches a stored snapshot, or with no name a new one."""
        return backupfile.received(self._ssh.run("ctl", "backup", "send", request=stored))

    def own_data(self) -> Backup:
        """Fetches what its member holds, whether or not that has a quorum."""
        return backupfile.received(self._ssh.run("ctl", "backup", "send-own-data"))

    def revision(self) -> int:
        return self.facts.revision

    def require_restorable(self, *, customized: bool) -> None:
        """Refuses a cluster that it would not restore faithfully. `customized` is any but kubeadm's defaults."""

    def stage(self, contents: Contents, snapshot: bytes) -> None:
        """Unpacks a backup beside the running cluster."""
        self._ssh.run("ctl", "backup", "stage", request=contents, then=[snapshot])

    def stop_and_keep(self) -> str | Backup:
        """Stops the control plane. Returns the name of the snapshot that it keeps, or data for the caller to store."""
        return self._ssh.run("ctl", "backup", "before-restore", relay=True).decode().strip()

    def start_again(self) -> None:
        self._ssh.run("rc-service", "--ifstopped", "bootstrap", "start")


class EtcdOfProtocol0(Etcd):
    """Does from the workstation what a node of 3631a2f cannot do itself."""

    @cached_property
    def facts(self) -> Facts:
        top = controlplane_files.DIRECTORY
        listing = self._ssh.run("find", top, "!", "-type", "d").decode(errors="replace").splitlines()
        pki = {name: file.content for name in PKI_FILES if (file := self.read(f"{top}/pki/{name}"))}
        return Facts(held=(ControlPlaneFiles(pki=pki, extras=controlplane_files.gather(listing, self.read)),))

    def _database(self) -> Backup:
        data = self._ssh.run("sh", "-c", '[ ! -f "$0" ] || cat "$0"', str(paths.ETCD / _DATABASE))
        return Backup(data, self.facts.held[0].pki, self.facts.held[0].extras)

    def own_data(self) -> Backup:
        with suppress(Failure):
            return self.fetch("")
        if (backup := self._database()) != self._database():
            raise Failure(f"{self._name}: its etcd keeps writing, so its database cannot be copied; try again")
        return backup

    def revision(self) -> int:
        with suppress(Failure):
            return etcddb.revision(self._database().snapshot)
        return self.facts.revision

    def require_restorable(self, *, customized: bool) -> None:
        if customized:
            raise Failure(
                f"{self._name} runs an earlier release, which would restore kubeadm's defaults and not this cluster's "
                "flags, keys or add-ons; upgrade it with `pulumi up`, or raise its generation"
            )
        log.warning(
            "warning: %s runs an earlier release, which resets the ConfigMaps kubelet-config and kube-proxy, and puts "
            "back no file that was added to /etc/kubernetes",
            self._name,
        )

    def stage(self, contents: Contents, snapshot: bytes) -> None:
        super().stage(contents, snapshot)
        # It has raised the revision by a fixed amount. A second restore of its result does the rest.
        staged, raised = paths.RESTORE / "etcd", paths.RESTORE / "raised"
        member = (self._name, f"https://{self._ssh.host.address}:2380")
        ahead = contents.revision - etcddb.revision(snapshot)
        again = shlex.join(backups.restore_command(str(staged / _DATABASE), 0, str(raised), member, ahead))
        self._ssh.run("sh", "-c", f"{again} && rm -r {staged} && mv {raised} {staged} && sync")

    def stop_and_keep(self) -> Backup:
        # It would prune a snapshot of its own, and pair it with later keys.
        self._ssh.run("sh", "-c", _STOP)
        return self._database()
