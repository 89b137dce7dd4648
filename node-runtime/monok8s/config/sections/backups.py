"""The schedule of a control plane's etcd snapshots."""

from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.section import Section
from monok8s.etcd.rules.backups import Schedule
from monok8s.system.machine import Machine


class BackupSchedule(Section):
    keys = {"backups": None}
    has_trial = False

    def load(self, spec: NodeSpec) -> NodeSpec:
        schedule = files.load(paths.BACKUP_SCHEDULE, Schedule) or Schedule()
        return replace(spec, profile=replace(spec.profile, backups=schedule))

    def store(self, machine: Machine, spec: NodeSpec) -> None:
        if machine.config.is_control_plane:
            files.save(paths.BACKUP_SCHEDULE, spec.profile.backups)
