"""Rules for where a build downloads through and pushes to. Each returns the normal spelling or raises Invalid."""

import re

from monok8s.base.schema import Invalid, quoted
from monok8s_pulumi.config.rules import network, software

_NO_LOGIN = "has credentials, which would go into the state and the logs"
# A name holds at most 255 characters, and /node-control follows.
_MAX_REPOSITORY = 240


def _is_port(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,5}", text)) and 1 <= int(text) <= 65535


def apt_proxy(text: str) -> str:
    if "@" in text:
        raise Invalid(_NO_LOGIN, "use a proxy that needs none")
    _, scheme, bare = text.lower().rstrip("/").rpartition("://")
    host, _, port = bare.rpartition(":")
    usable = network.is_domain(host) and _is_port(port)
    example = bare if usable else "apt-cache.example.com:3142"
    if scheme:
        raise Invalid(f"{quoted(text)} has a scheme", f"write host:port alone, as in {example}")
    if not usable:
        raise Invalid(f"{quoted(text)} is not a host name or IPv4 address with a port", f"write it as in {example}")
    return f"{host}:{int(port)}"


def repository(text: str) -> str:
    """With its registry."""
    if "@" in text:
        raise Invalid("has credentials or a digest", "give the place alone, and log in with `docker login`")
    if "://" in text:
        raise Invalid(f"{quoted(text)} has a scheme", "leave it out, as in example.com/team")
    host, path = software.split_host(text.rstrip("/") + "/")
    path, (name, colon, port) = path.rstrip("/"), host.partition(":")
    if ":" in path:
        raise Invalid(f"{quoted(text)} has a tag", "give only the place that node-control goes under")
    is_host = network.is_domain(name) and (not colon or _is_port(port))
    is_path = software.is_path(path) or (not path and host != software.DEFAULT_HOST)
    if not (is_host and is_path) or len(text) > _MAX_REPOSITORY:
        raise Invalid(f"{quoted(text)} is not a place in a registry", "write it in lower case, as in example.com/team")
    return f"{host}/{path}".rstrip("/")


def tag(text: str) -> str:
    """The tag of one architecture's image is six characters longer."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,121}", text):
        raise Invalid(f"{quoted(text)} is not a tag", "use up to 122 letters, digits, dots, hyphens and underscores")
    return text
