"""Pulumi components that build, flash, form and upgrade a monok8s cluster."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monok8s_pulumi.resources import *  # noqa: F403


def __getattr__(name: str) -> object:
    # The `monok8s` command lives in this package too, and starts several times faster without Pulumi.
    if name[0].isupper() or name == "load_config":
        return getattr(importlib.import_module(f"{__name__}.resources"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
