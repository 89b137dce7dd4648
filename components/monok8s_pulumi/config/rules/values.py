"""Rules for versions and hardware. Each returns the normal value or raises Invalid."""

import re

from monok8s.base.errors import Failure
from monok8s.base.schema import BOOLEANS, Invalid, one_of, quoted
from monok8s.model.inventory import is_mac
from monok8s.model.versions import Version
from monok8s_pulumi.config.checks import origin
from monok8s_pulumi.workstation import boards


def version(text: str) -> Version:
    try:
        return Version.parse(text)
    except Failure:
        trap = " (YAML reads an unquoted 1.30 as 1.3)" if re.fullmatch(r"[0-9]+\.[0-9]", text) else ""
        raise Invalid(f"{quoted(text)} is not a version with three parts{trap}", origin.advice()) from None


def board(text: str) -> str:
    if not boards.is_path(text):
        text = one_of(*boards.names())(text)
    try:
        boards.find(text)
    except Failure as failure:
        raise Invalid(str(failure), "correct the board's files, as docs/reference/board-json.md describes") from None
    return text


def interface(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,14}", text):
        raise Invalid(f"{quoted(text)} is not an interface's name", "use up to 15 characters, as in eth0")
    return text


def port(text: str) -> str:
    if is_mac(mac := text.replace("-", ":").lower()):
        return mac
    if ":" in text:
        raise Invalid(f"{quoted(text)} is not a MAC address", "copy it from `monok8s discover`")
    return interface(text)


def disk(text: str) -> str:
    if not re.fullmatch(r"/dev(/[A-Za-z0-9][A-Za-z0-9._:+@-]*)+|[A-Za-z0-9_][ -.0-~]{0,99}", text):
        raise Invalid(f"{quoted(text)} is neither a disk's serial nor its path", "copy it from `monok8s discover`")
    return text


def serial(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,63}", text):
        raise Invalid(f"{quoted(text)} is not a board's serial", "copy it from `monok8s discover`")
    return text.upper()


def fingerprint(text: str) -> str:
    if re.fullmatch(r"disk-[0-9a-f]{12}", text.lower()):
        return text.lower()
    is_switch = text.lower() in BOOLEANS
    raise Invalid(
        "is not a switch, since one left on would let a lost state file erase the device"
        if is_switch
        else f"{quoted(text)} is not a disk's fingerprint",
        "remove it, or give the fingerprint that the refused flash printed (disk- and 12 hex digits)",
    )
