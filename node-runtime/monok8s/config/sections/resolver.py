"""The node's name servers: /etc/resolv.conf, and the copies of it that running pods have."""

import re
from collections.abc import Iterable

from monok8s.base import errors, schema
from monok8s.base.retry import wait
from monok8s.config import poddns, rendering
from monok8s.config.rendering import File
from monok8s.config.rules.localdns import resolv_conf
from monok8s.config.rules.settings import Settings
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.rules.vitals import Watch
from monok8s.config.section import Section
from monok8s.system.machine import Machine
from monok8s.system.rules import network


def _domain(value: object) -> str:
    name = schema.text(value).strip().lower().removesuffix(".")
    return str(schema.matching(r"(?=.{1,253}$)\w[\w-]*(\.\w[\w-]*)*", "a DNS domain", "home.example")(name))


def _file(machine: Machine, settings: Settings) -> File:
    cache = settings.local_dns
    text = resolv_conf(rendering.upstream(machine, cache)) if cache else network.resolv_conf(machine.config)
    if settings.search_domains:
        text = re.sub(r"(?m)^(search|domain) .*\n", "", text) + f"search {' '.join(settings.search_domains)}\n"
    return File(rendering.RESOLV_CONF, text)


def set_resolver(machine: Machine) -> None:
    """A step of `ctl init`, long before LocalDNS starts. Run again, it leaves LocalDNS in place."""
    if not rendering.HANDED_OUT.exists():
        _file(machine, Settings()).put()


class NameServers(Section):
    keys = {"dns": None, "searchDomains": schema.list_of(_domain, 6)}
    follows = ("localDNS", "address", "gateway")

    def watches(self, before: NodeSpec, after: NodeSpec) -> Watch:
        # LocalDNS can be turned off whether or not the node's own servers answer.
        return Watch.NODE_DNS if before.profile.dns != after.profile.dns else Watch.NOTHING

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        _file(machine, spec.settings).put()

    def confirm(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        if not rendering.kubelet_is_started():
            return
        text = rendering.RESOLV_CONF.read_text()
        if before.profile.dns != spec.profile.dns:
            wait(lambda: poddns.follow(machine, text), 120, interval=2)
        else:
            with errors.tolerating("give running pods the node's name servers"):
                poddns.follow(machine, text)

    def drift(self, machine: Machine, spec: NodeSpec) -> Iterable[str | None]:
        return [_file(machine, spec.settings).drift()]

    def remove(self, machine: Machine) -> None:
        _file(machine, Settings()).put()
