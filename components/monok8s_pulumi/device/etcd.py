"""A control plane's part in a backup or a restore. What a node of 3631a2f cannot do itself is done for it from here."""

import logging
import shlex
from contextlib import suppress
from functools import cached_property

from monok8s.base import documents, paths
from monok8s.base.errors import Failure
from monok8s.cluster import virtualip
from monok8s.etcd.rules import backups, controlplane_files
from monok8s.etcd.rules import database as etcddb
from monok8s.etcd.rules.backups import API_SERVER_PROCESS, ETCD_PROCESS, PKI_FILES, Contents, Facts, PlaneFiles
from monok8s.etcd.rules.controlplane_files import MAX_FILE, File
from monok8s.model.release import ReleaseInfo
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


class EtcdNode:
    def __init__(self, connection: Connection) -> None:
        self.connection, self.name = connection, connection.host.name

    @cached_property
    def _own_facts(self) -> Facts | None:
        try:
            return self.connection.ask(Facts, "backup", "facts")
        except Failure as failure:
            if "invalid choice" in str(failure):
                return None
            raise

    @property
    def is_old(self) -> bool:
        return self._own_facts is None

    @cached_property
    def facts(self) -> Facts:
        return self._own_facts or Facts(held=(self._files(),))

    def read(self, path: str) -> File | None:
        mode, _, content = self.connection.run("sh", "-c", _READ, path, str(MAX_FILE + 1)).partition(b"\n")
        return File(content=content, mode=int(mode, 8) & 0o777) if mode else None

    def _files(self) -> PlaneFiles:
        listing = self.connection.run("find", controlplane_files.DIRECTORY, "!", "-type", "d").decode(errors="replace")
        pki = {
            name: file.content
            for name in PKI_FILES
            if (file := self.read(f"{controlplane_files.DIRECTORY}/pki/{name}"))
        }
        return PlaneFiles(pki=pki, extras=controlplane_files.gather(listing.splitlines(), self.read))

    def etcd_tag(self) -> str:
        release = documents.decode(
            self.connection.run("cat", str(paths.RELEASE)), ReleaseInfo, f"{self.name}'s release"
        )
        return release.images["etcd"].tag

    def fetch(self, stored: str) -> Backup:
        """A stored snapshot, or with no name a new one."""
        return backupfile.received(self.connection.run("ctl", "backup", "send", request=stored))

    def _database(self) -> Backup:
        data = self.connection.run("sh", "-c", '[ ! -f "$0" ] || cat "$0"', str(paths.ETCD / _DATABASE))
        return Backup(data, self.facts.held[0].pki, self.facts.held[0].extras)

    def own_data(self) -> Backup:
        """What its member holds, whether or not that has a quorum."""
        if not self.is_old:
            return backupfile.received(self.connection.run("ctl", "backup", "send-own-data"))
        with suppress(Failure):
            return self.fetch("")
        if (backup := self._database()) != self._database():
            raise Failure(f"{self.name}: its etcd keeps writing, so its database cannot be copied; try again")
        return backup

    def revision(self) -> int:
        if self.is_old:
            with suppress(Failure):
                return etcddb.revision(self._database().snapshot)
        return self.facts.revision

    def stage(self, contents: Contents, snapshot: bytes) -> None:
        self.connection.run("ctl", "backup", "stage", request=contents, then=[snapshot])
        if self.is_old:
            # It has raised the revision by a fixed amount. A second restore of its result does the rest.
            staged, raised = paths.RESTORE / "etcd", paths.RESTORE / "raised"
            member = (self.name, f"https://{self.connection.host.address}:2380")
            ahead = contents.revision - etcddb.revision(snapshot)
            again = shlex.join(backups.restore_command(str(staged / _DATABASE), 0, str(raised), member, ahead))
            self.connection.run("sh", "-c", f"{again} && rm -r {staged} && mv {raised} {staged} && sync")

    def stop_and_keep(self) -> str | Backup:
        """Stops the control plane. Returns the name of the snapshot that it keeps, if any.

        An old node would prune that and pair it with later keys, so its data is returned for the caller to store.
        """
        if not self.is_old:
            return self.connection.run("ctl", "backup", "before-restore", relay=True).decode().strip()
        self.connection.run("sh", "-c", _STOP)
        return self._database()

    def start_again(self) -> None:
        self.connection.run("rc-service", "--ifstopped", "bootstrap", "start")
