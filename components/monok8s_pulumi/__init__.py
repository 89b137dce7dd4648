"""Pulumi components that build, flash, form and upgrade a monok8s cluster."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monok8s_pulumi.resources import *  # noqa: F403


def __getattr__(name: str) -> object:
    # The `monok8s` command lives in this package too, and starts several times faster without Pulumi.
    if name[:1].isupper() or name in ("load_config", "__all__"):
        return getattr(importlib.import_module(f"{__name__}.resources"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *importlib.import_module(f"{__name__}.resources").__all__]
