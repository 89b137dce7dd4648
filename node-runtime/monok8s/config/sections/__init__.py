"""The sections of the node's spec, one file for each subject."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from monok8s.base import documents, schema
from monok8s.base.errors import Failure
from monok8s.config import userfiles
from monok8s.config.rules.settings import Object, Settings
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.section import Section
from monok8s.config.sections import (
    access,
    backups,
    backupstorage,
    console,
    controlplane,
    hostfiles,
    kubelet,
    kubeproxy,
    labels,
    links,
    localdns,
    management,
    modules,
    pulls,
    resolver,
    services,
    sysctls,
    timesync,
    trust,
    volumes,
)
from monok8s.model.versions import Version

# In the order in which they are applied.
SECTIONS: tuple[Section, ...] = (
    console.ConsolePassword(),
    timesync.TimeServers(),
    hostfiles.HostFiles(),
    modules.KernelModules(),
    management.ManagementAddress(),
    links.NetworkLinks(),
    sysctls.Sysctls(),
    localdns.DNSCache(),
    resolver.NameServers(),
    pulls.Pulls(),
    volumes.Volumes(),
    services.Services(),
    kubelet.Kubelet(),
    controlplane.ControlPlane(),
    kubeproxy.Proxy(),
    backupstorage.BackupStorage(),
    labels.Labels(),
    access.AuthorizedKeys(),
    backups.BackupSchedule(),
    trust.TrustedKey(),
)


def describe(before: Object, after: Object) -> list[str]:
    """Gives a line for each value that differs between two of `NodeSpec.public`, with what the change costs."""
    return sorted(line for section in SECTIONS for line in section.describe(before, after))


def _host(value: object) -> Object:
    """Drops empty values, so that the digest is that of a stack which leaves them out."""
    return {name: item for name, item in schema.record(_rules("host"))(value).items() if item not in ({}, [])}


def _rules(parent: str) -> dict[str, schema.Rule]:
    keys = ((key.rpartition("."), rule) for section in SECTIONS for key, rule in section.keys.items())
    return {name: rule for (above, _, name), rule in keys if rule and above == parent}


def faults(settings: Settings, version: Version) -> Iterable[schema.Fault]:
    return [fault for section in SECTIONS for fault in section.validate(NodeSpec(settings=settings), version)]


def parse(data: bytes, what: str, version: Version, directory: Path = Path()) -> Settings:
    """Reads a settings file that a user wrote. The paths in it start at `directory`."""
    if (document := documents.from_yaml(data, what)) is None:
        raise Failure(f"{what} is empty; write {{}} in it to remove every setting")
    fields = {"format": schema.whole(documents.FORMAT, documents.FORMAT), **_rules(""), "host": _host}
    try:
        settings = msgspec.convert(userfiles.inlined(schema.record(fields)(document), directory), Settings)
        if found := faults(settings, version):
            raise schema.Faults(found)
    except schema.Faults as mistakes:
        raise Failure(f"{what} has mistakes:\n{mistakes}") from None
    return settings
