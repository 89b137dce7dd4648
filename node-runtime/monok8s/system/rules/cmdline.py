"""Parses the arguments that the firmware passes on the kernel's command line."""

import re


def argument(command_line: str, name: str) -> str:
    found = re.findall(rf'(?:^|\s){re.escape(name)}=("[^"]*"|\S*)', command_line)
    return found[-1].strip('"') if found else ""


def rescue_disk(command_line: str) -> str:
    """The disk whose boot partition this system was unpacked from. Empty if it came from USB or TFTP."""
    found = re.fullmatch(r"(/dev/\w*\d)p1|(/dev/[a-z]+)1", argument(command_line, "root"))
    return found[1] or found[2] if found else ""


def no_slot_boots(command_line: str) -> bool:
    """Whether our boot script fell back to the rescue system. The board's stock boot command does not set this."""
    return argument(command_line, "monok8s.rescue") == "1"
