"""The rule for `cluster.authorizedKeys`. sshd ignores a whole line for one bad option, so each option is checked."""

import re
from collections.abc import Callable
from datetime import datetime
from ipaddress import ip_address, ip_network

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from monok8s.base.schema import Invalid, nearest
from monok8s_pulumi.workstation import authorizedkeys

_SWITCHES = ("agent-forwarding", "port-forwarding", "pty", "touch-required", "user-rc", "verify-required")
_FLAGS = ("cert-authority", "restrict", *(no + name for name in (*_SWITCHES, "x11-forwarding") for no in ("", "no-")))
_ONLY_ONCE = ("command", "from", "principals")


def _are_sources(value: str) -> bool:
    for source in (part.removeprefix("!") for part in value.split(",")):
        address, slash, _ = source.partition("/")
        try:
            if slash and ip_network(source).network_address != ip_address(address):
                return False
        except ValueError:
            return False
        if not re.fullmatch(r"[^\s/]+(/[0-9]+)?", source):
            return False
    return True


def _is_time(value: str) -> bool:
    if not (found := re.fullmatch(r"([0-9]{8}(?:[0-9]{4}(?:[0-9]{2})?)?)(?i:Z|UTC)?", value)):
        return False
    try:
        return datetime.strptime(found[1].ljust(14, "0"), "%Y%m%d%H%M%S").year > 1970
    except ValueError:
        return False


def _matches(pattern: str) -> Callable[[str], bool]:
    return lambda value: bool(re.fullmatch(pattern, value, re.ASCII))


_HOST, _PORT = r"(\[[^\]]+\]|[^\[\]:/]+)[:/]", r"(\*|[1-9][0-9]{0,4}|[a-z][-a-z0-9]*)"
# The test of each option's value, and an example.
_VALUES: dict[str, tuple[Callable[[str], bool], str]] = {
    "command": (_matches(".*"), "uptime"),
    "environment": (_matches(r"\w+=.*"), "NAME=value"),
    "expiry-time": (_is_time, "20301231"),
    "from": (_are_sources, "192.0.2.0/24,198.51.100.7"),
    "permitlisten": (_matches(f"({_HOST})?{_PORT}"), "8080"),
    "permitopen": (_matches(_HOST + _PORT), "localhost:8080"),
    "principals": (_matches(".+"), "admin"),
    "tunnel": (_matches("[0-9]{1,9}|any"), "0"),
}


def _check_options(options: list[tuple[str, str | None]]) -> None:
    names = [name for name, _ in options]
    for place, (name, value) in enumerate(options, 1):
        if name in _VALUES:
            is_valid, example = _VALUES[name]
            if value is None or not is_valid(value):
                raise Invalid(f"sshd would not take its option {name}", f'write it as in {name}="{example}"')
        elif name not in _FLAGS:
            near = nearest(name, [*_FLAGS, *_VALUES])
            raise Invalid(f"sshd does not know its option {place}", f"did you mean {near}?" if near else "see sshd(8)")
        elif value is not None:
            raise Invalid(f"its option {name} takes no value", "remove the value")
        if name in _ONLY_ONCE and names.count(name) > 1:
            raise Invalid(f"has the option {name} twice, which sshd refuses", "give it once")
    if "principals" in names and "cert-authority" not in names:
        raise Invalid("has the option principals, which is for a CA's key", "add cert-authority, or remove it")


def authorized_key(text: str) -> str:
    """Never shows the text, which may be a secret pasted by mistake."""
    invalid = Invalid(
        "is not an OpenSSH public key",
        'paste the whole line of a .pub file, with any options before it as in: from="192.0.2.0/24",no-pty',
    )
    if not (line := authorizedkeys.parse(text)):
        raise invalid
    try:
        load_ssh_public_key(line.key.encode())
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        raise invalid from None
    _check_options(line.options)
    return str(line)
