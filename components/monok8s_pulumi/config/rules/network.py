"""Rules for addresses, subnets and host names. Each returns the normal spelling or raises Invalid."""

import re
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network
from urllib.parse import urlsplit

from monok8s.base.schema import Invalid, quoted

HOST_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_RESERVED = {
    IPv4Network("0.0.0.0/8"): "reserved",
    IPv4Network("127.0.0.0/8"): "loopback",
    IPv4Network("224.0.0.0/4"): "multicast",
    IPv4Network("240.0.0.0/4"): "reserved",
}
_GLOBAL, _UNIQUE_LOCAL = IPv6Network("2000::/3"), IPv6Network("fc00::/7")
_API_PORT = "6443"


def is_domain(text: str) -> bool:
    return len(text) <= 253 and all(HOST_LABEL.fullmatch(label) for label in text.split("."))


def host_name(text: str) -> str:
    if HOST_LABEL.fullmatch(text):
        return text
    suggestion = re.sub(r"[^a-z0-9]+", "-", text.lower())[:63].strip("-") or "node1"
    raise Invalid(
        f"{quoted(text)} is not a host name (up to 63 lower-case letters, digits and inner hyphens)",
        f"use a name such as {suggestion}",
    )


def domain(text: str) -> str:
    name = text.lower().removesuffix(".")
    if not is_domain(name):
        raise Invalid(f"{quoted(text)} is not a DNS domain", "use a name such as cluster.local")
    return name


def host_address(text: str) -> str:
    try:
        address = IPv4Address(text)
    except ValueError:
        raise Invalid(f"{quoted(text)} is not an IPv4 address", "write one address, as in 10.0.0.1") from None
    _refuse_reserved(text, IPv4Network(address))
    return str(address)


def virtual_ip(text: str) -> str:
    return "none" if text.lower() == "none" else host_address(text)


def device_address(text: str) -> str:
    address = _with_prefix(text, example="10.0.0.10/24", prefixes=range(8, 31))
    if address.ip in (address.network.network_address, address.network.broadcast_address):
        kind = "network" if address.ip == address.network.network_address else "broadcast"
        raise Invalid(f"{address.ip} is the {kind} address of {address.network}", "use a host's address in it")
    return str(address)


def pod_subnet(text: str) -> str:
    # kubeadm allows at most 16 bits between the subnet and a node's /24.
    return _subnet(_with_prefix(text, example="10.244.0.0/16", prefixes=range(8, 25)))


def service_subnet(text: str) -> str:
    return _subnet(_with_prefix(text, example="10.96.0.0/12", prefixes=range(12, 29)))


def _ipv6(text: str, *, example: str, prefixes: range) -> IPv6Interface:
    try:
        address = IPv6Interface(text.replace("%", " "))
    except ValueError:
        address = None
    if not address or "/" not in text or "." in text:
        raise Invalid(f"{quoted(text)} is not an IPv6 address with a prefix length", f"write it as in {example}")
    if address.network.prefixlen not in prefixes:
        raise Invalid(f"the prefix length of {address} is out of range", f"use /{prefixes[0]} to /{prefixes[-1]}")
    if address.ip not in _GLOBAL and address.ip not in _UNIQUE_LOCAL:
        raise Invalid(f"{address} is neither global nor unique local", f"use a range in {_GLOBAL} or {_UNIQUE_LOCAL}")
    return address


def device_address6(text: str) -> str:
    return str(_ipv6(text, example="fd00::10/64", prefixes=range(16, 128)))


def gateway6(text: str) -> str:
    try:
        return str(IPv6Address(text.replace("%", " ").replace(".", " ")))
    except ValueError:
        raise Invalid(f"{quoted(text)} is not an IPv6 address", "write one address, as in fe80::1") from None


def pod_subnet6(text: str) -> str:
    return _subnet(_ipv6(text, example="fd00:10:244::/56", prefixes=range(48, 65)))


def service_subnet6(text: str) -> str:
    return _subnet(_ipv6(text, example="fd00:10:96::/112", prefixes=range(108, 125)))


def server(text: str) -> str:
    name = text.lower().removesuffix(".")
    if not is_domain(name):
        raise Invalid(f"{quoted(text)} is not a host's name or address", "give each as its own entry, with no port")
    return host_address(name) if name.rpartition(".")[2].isdigit() else name


def endpoint(text: str) -> str:
    match = re.fullmatch(r"([^:]+?)\.?(?::([0-9]+))?", text.lower())
    if not match or not is_domain(match[1]):
        raise Invalid(
            f"{quoted(text)} is not a host or host:port",
            "write it with no scheme or path, as in k8s.example.com or 10.0.0.10:6443",
        )
    host, port = match[1], int(match[2] or _API_PORT)
    if not 1 <= port <= 65535:
        raise Invalid(f"the port of {quoted(text)} is out of range", "use a port from 1 to 65535")
    if host == "localhost":
        raise Invalid("localhost is a different machine on each node", "use a name that leads to the control plane")
    if host.rpartition(".")[2].isdigit():
        host = host_address(host)
    return f"{host}:{port}"


def mirror(text: str) -> str:
    """Never shows the text, which may hold a password."""
    if "@" in text:
        raise Invalid("has credentials, which would go into the state and the logs", "use a mirror that needs none")
    invalid = Invalid("is not an http or https URL with no query", "write it as in https://mirror.example.com/k8s")
    try:
        url = urlsplit(text)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise invalid
    except ValueError:
        raise invalid from None
    if not re.fullmatch(r"[!-~]+", text) or "?" in text or "#" in text:
        raise invalid
    return f"{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/')}"


def _subnet(address: IPv4Interface | IPv6Interface) -> str:
    if address.ip != address.network.network_address:
        raise Invalid(f"{address} is not the start of a subnet", f"write {address.network}")
    return str(address.network)


def _with_prefix(text: str, *, example: str, prefixes: range) -> IPv4Interface:
    try:
        address = IPv4Interface(text)
    except ValueError:
        raise Invalid(
            f"{quoted(text)} is not an IPv4 address with a prefix length", f"write it as in {example}"
        ) from None
    if "/" not in text:
        raise Invalid(f"{text} has no prefix length", f"add it, as in {text}/{example.partition('/')[2]}")
    if address.network.prefixlen not in prefixes:
        raise Invalid(f"the prefix length of {address} is out of range", f"use /{prefixes[0]} to /{prefixes[-1]}")
    _refuse_reserved(text, address.network)
    return address


def _refuse_reserved(text: str, network: IPv4Network) -> None:
    for reserved, kind in _RESERVED.items():
        if network.overlaps(reserved):
            raise Invalid(f"{text} is in the {kind} range {reserved}", "use an address that other machines can reach")
