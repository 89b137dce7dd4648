"""Attributes in sysfs, where a device may be absent or fail to answer at any time."""

import os
from pathlib import Path


def read(attribute: Path) -> str:
    try:
        return attribute.read_text(errors="replace").strip()
    except OSError:
        return ""


def number(attribute: Path) -> int | None:
    try:
        return int(read(attribute))
    except ValueError:
        return None


def write(attribute: Path, value: str | int) -> bool:
    """Writes the attribute. Returns whether the device accepted the value."""
    try:
        with os.fdopen(os.open(attribute, os.O_WRONLY | os.O_TRUNC), "w") as stream:
            stream.write(f"{value}\n")
    except OSError:
        return False
    return True
