"""LocalDNS, the node's DNS cache. It answers before the resolver or the kubelet is given its address."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s.config import localdns, rendering
from monok8s.config.rendering import File
from monok8s.config.rules import localdns as rules
from monok8s.config.rules.localdns import LocalDNS
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.rules.vitals import Watch
from monok8s.config.section import Cost, Section
from monok8s.model.versions import Version
from monok8s.system.machine import Machine


def _corefile(machine: Machine, settings: LocalDNS) -> File:
    if not (launch := localdns.launched()):
        return File(localdns.COREFILE, None)
    text = rules.corefile(
        settings,
        Version.parse(launch.version),
        upstreams=rendering.upstream(machine, settings).servers,
        cluster_dns=rendering.cluster_dns(machine),
        address=machine.config.address,
    )
    return File(localdns.COREFILE, text)


def _start(machine: Machine, settings: LocalDNS) -> None:
    rendering.upstream(machine, settings)
    other = localdns.prepare(settings, machine.release)
    localdns.serve(anew=_corefile(machine, settings).put() or other)


def examine(machine: Machine, settings: LocalDNS, programs: Path) -> str:
    """Checks the upstreams, the source, its plugins and NOTRACK. Returns the version of CoreDNS."""
    rendering.upstream(machine, settings)
    return localdns.check(settings, machine.release, programs)[1]


class DNSCache(Section):
    keys = {"localDNS": rules.read}
    follows = ("dns", "address", "gateway")
    cost, restarts = Cost.SERVICE_RESTART, "LocalDNS and the kubelet"

    def watches(self, before: NodeSpec, after: NodeSpec) -> Watch:
        return Watch.NODE_DNS | Watch.POD_DNS if after.settings.local_dns else Watch.NOTHING

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        if spec.settings.local_dns:
            examine(machine, spec.settings.local_dns, localdns.PROGRAMS)

    def usable(self, machine: Machine, spec: NodeSpec) -> tuple[NodeSpec, list[str]]:
        try:
            if spec.settings.local_dns:
                _start(machine, spec.settings.local_dns)
        except (Failure, OSError) as failure:
            return replace(spec, settings=replace(spec.settings, local_dns=None)), [str(failure)]
        finally:
            localdns.prune()
        return spec, []

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        if spec.settings.local_dns:
            _start(machine, spec.settings.local_dns)
        elif served := files.load(rendering.HANDED_OUT, LocalDNS):
            # It serves on until the next boot, for the pods that were started with its address.
            with suppress(Failure):
                _start(machine, served)
        elif localdns.launched():
            localdns.remove()

    def confirm(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        if spec.settings.local_dns:
            files.write(rendering.HANDED_OUT, documents.encode(spec.settings.local_dns))
        localdns.prune()

    def drift(self, machine: Machine, spec: NodeSpec) -> Iterable[str | None]:
        settings = spec.settings.local_dns
        return [_corefile(machine, settings).drift(), *localdns.drift()] if settings else []

    def remove(self, machine: Machine) -> None:
        localdns.remove()
        shutil.rmtree(localdns.PROGRAMS, ignore_errors=True)
        rendering.HANDED_OUT.unlink(missing_ok=True)
