"""The time servers."""

from collections.abc import Iterable

from monok8s.base import paths
from monok8s.config.rendering import File
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.section import Cost, Section
from monok8s.hardware import clock
from monok8s.hardware.rules import timesync
from monok8s.system import services, sysfs
from monok8s.system.machine import Machine


def _configuration(machine: Machine) -> list[File]:
    if sources := timesync.sources(machine.release.board, machine.config.network):
        return [File(paths.CHRONY_CONF, timesync.chrony_conf(sources))]
    # chrony does not run, and a configuration that its package brought is left alone.
    is_ours = timesync.chrony_conf([]).strip() in sysfs.read(paths.CHRONY_CONF)
    return [File(paths.CHRONY_CONF, None)] if is_ours else []


class TimeServers(Section):
    keys = {"ntp": None}
    cost, restarts = Cost.SERVICE_RESTART, "chrony"

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        for file in filter(File.drift, _configuration(machine)):
            services.stop("chrony")
            file.put()
        clock.start_sync(machine)

    def drift(self, machine: Machine, spec: NodeSpec) -> Iterable[str | None]:
        return map(File.drift, _configuration(machine))
