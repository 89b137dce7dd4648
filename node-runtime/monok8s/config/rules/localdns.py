"""LocalDNS: a CoreDNS cache on the node itself. Its settings, and the files and rules that follow from them."""

import re
from ipaddress import IPv4Address, ip_address
from typing import Any, NamedTuple

from monok8s.base import schema
from monok8s.base.documents import Record
from monok8s.base.errors import Failure
from monok8s.base.schema import Invalid, matching
from monok8s.model import names
from monok8s.model.release import Image, ReleaseInfo
from monok8s.model.versions import Version

INTERFACE = "localdns"
# The node must never ask the second, whose answers come from pods and so need the kubelet.

FOR_NODE, FOR_PODS = ADDRESSES = names.LOCAL_DNS
HEALTH_NAME = "health-check.localdns.local"
TABLE = "monok8s-localdns"
_MAX_UPSTREAMS = 15
_UNITS = {"m": 1e-3, "": 1, "k": 1e3, "M": 1e6, "G": 1e9, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30}


class LocalDNS(Record, frozen=True, kw_only=True):
    cpu_limit: str = "2"
    memory_limit: str = "128Mi"
    metrics: bool = True
    metrics_port: int = 9253
    cache_seconds: int = 30
    stale_seconds: int = 3600
    upstreams: tuple[str, ...] = ()
    resolv_conf: str = ""
    version: str = ""
    source: str = ""


class Resolver(NamedTuple):
    servers: tuple[str, ...]
    # The lines of `search`, `domain` and `options`.
    kept: tuple[str, ...]


def amount(quantity: str) -> float:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)([A-Za-z]*)", quantity)
    return float(match[1]) * _UNITS.get(match[2], 0) if match else 0


def _limit(least: str, most: str) -> schema.Rule:
    def check(value: object) -> str:
        if not amount(least) <= amount(found := str(schema.quantity(value))) <= amount(most):
            raise Invalid("is out of range", f"use {least} to {most}")
        return found

    return check


def _usable(server: str) -> bool:
    try:
        address = ip_address(server)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or server in ADDRESSES or "%" in server)


def _upstream(value: object) -> str:
    if not _usable(found := schema.text(value).strip()):
        raise Invalid("is no name server's address", "give an IP address that is neither loopback nor LocalDNS's own")
    return found


def _version(value: object) -> str:
    return "v" + str(matching(r"[vV]?([0-9]{1,4}\.){2}[0-9]{1,4}", "a version", "1.12.3")(value)).lstrip("vV")


FIELDS = {
    "cpuLimit": _limit("10m", "256"),
    "memoryLimit": _limit("16Mi", "64Gi"),
    "metrics": schema.boolean,
    "metricsPort": schema.whole(1, 65535),
    "cacheSeconds": schema.whole(1, 3600),
    "staleSeconds": schema.whole(0, 7 * 86400),
    "upstreams": schema.list_of(_upstream, _MAX_UPSTREAMS),
    "resolvConf": schema.absolute_path,
    "version": _version,
    "source": matching(
        r"/[ -~]+|[a-z0-9][\w.-]*(:[0-9]+)?(/[\w.-]+)*:[\w.-]+",
        "a program's path on the node, or a preloaded image's name",
        "/usr/local/bin/coredns or coredns/coredns:1.12.3",
    ),
}


def read(value: object) -> dict[str, Any] | None:
    """Reads `localDNS`. None is off."""
    if isinstance(value, dict):
        return dict(schema.record(FIELDS)(value))
    try:
        return {} if schema.boolean(value) else None
    except schema.Faults:
        raise Invalid("is neither a boolean nor a map", "write true, or its fields as `key: value` pairs") from None


def resolver(settings: LocalDNS, original: str) -> Resolver:
    """Makes the resolver from the text of the resolv.conf that the node would have without LocalDNS."""
    lines = [words for line in original.splitlines() if len(words := re.split("[#;]", line)[0].split()) > 1]
    named = [words[1] for words in lines if words[0].lower() == "nameserver"]
    servers = tuple(dict.fromkeys(filter(_usable, settings.upstreams or named)))[:_MAX_UPSTREAMS]
    if not servers:
        raise Failure(
            f"{settings.resolv_conf or 'the resolv.conf of the node'} names no server but loopback or LocalDNS itself; "
            "add one, or set localDNS.upstreams"
        )
    kept = [[key.lower(), *rest] for key, *rest in lines if key.lower() in ("search", "domain", "options")]
    return Resolver(servers, tuple(map(" ".join, kept)))


def resolv_conf(original: Resolver) -> str:
    return "".join(f"{line}\n" for line in (f"nameserver {FOR_NODE}", *original.kept))


def image(settings: LocalDNS, release: ReleaseInfo) -> Image:
    """The image that holds CoreDNS, unless `source` is a path."""
    if not settings.source and not settings.version:
        return release.images["coredns"]
    for found in release.images.values():
        if settings.source:
            if f"/{found.name}".endswith(f"/{settings.source}"):
                return found
        elif re.search(rf"/coredns:v?{re.escape(settings.version[1:])}$", found.name):
            return found
    raise Failure(
        f"the release {release.id} holds no image of {settings.source or f'CoreDNS {settings.version}'}; add it to "
        f"image.preload, or remove localDNS.{'source' if settings.source else 'version'} to use the release's own, "
        f"{release.images['coredns'].tag}"
    )


def plugins(settings: LocalDNS) -> set[str]:
    return {"bind", "cache", "errors", "forward", "loop", "whoami", *(["prometheus"] if settings.metrics else [])}


def _block(head: str, *lines: str) -> str:
    return "\n".join([f"{head} {{", *(f"    {line}" for part in lines for line in part.splitlines()), "}"])


def corefile(
    settings: LocalDNS, version: Version, *, upstreams: tuple[str, ...], cluster_dns: tuple[str, ...], address: str
) -> str:
    stale = [f"serve_stale {settings.stale_seconds}s verify"] if settings.stale_seconds else []
    # An upstream that is unavailable would otherwise fill the disk, with a line for each query.
    errors = _block("errors", 'consolidate 5m "timeout|refused|unreachable|no route|no healthy"')
    shared = [errors, _block(f"cache {settings.cache_seconds}", *stale, "servfail 0")]
    if settings.metrics:
        shared.append(f"prometheus {IPv4Address(address)}:{settings.metrics_port}")
    forwarding = ["policy sequential", "max_concurrent 1000"]
    if version >= (1, 12, 1):
        # Or a stale answer would wait for a silent upstream, for longer than its client does.
        forwarding.append("failfast_all_unhealthy_upstreams")
    # TCP to the cluster's Service, because NAT loses some of the UDP queries that start at the same moment.
    to_cluster = _block(f"forward . {' '.join(cluster_dns)}", *forwarding, "force_tcp")
    # Pods' queries so arrive here over TCP too, which many small routers do not serve.
    to_upstreams = _block(f"forward . {' '.join(upstreams)}", *forwarding, "prefer_udp")
    blocks = (
        _block(f"{HEALTH_NAME}:53", f"bind {FOR_NODE} {FOR_PODS}", "whoami"),
        _block(".:53", f"bind {FOR_NODE}", *shared, "loop", to_upstreams),
        _block(".:53", f"bind {FOR_PODS}", *shared, to_cluster),
    )
    return "\n".join(blocks) + "\n"


def rules() -> str:
    """The rules for nft. Neither queries nor answers are tracked, so no full table can drop them."""
    untracked = [
        f"ip {side}addr {address} {protocol} {side}port 53 notrack"
        for address in ADDRESSES
        for protocol in ("udp", "tcp")
        for side in "ds"
    ]
    chains = [
        _block(f"chain {hook}", f"type filter hook {hook} priority raw; policy accept;", *untracked)
        for hook in ("prerouting", "output")
    ]
    return f"table ip {TABLE}\ndelete table ip {TABLE}\n{_block(f'table ip {TABLE}', *chains)}\n"
