"""Builds Pulumi's kubernetes plugin from its Go module."""

from pathlib import Path

from tools import places
from tools.programs import golang

MODULE = places.ROOT / "tools/kubernetes-plugin"


def build(version: str) -> Path:
    binary = places.cache() / "plugins" / f"kubernetes-{version}-{golang.fingerprint(MODULE)}"
    title = "Building the kubernetes plugin (once; about 8 minutes on two cores)"
    fix = "Check that Go's module proxy can be reached, or name a binary in MONOK8S_KUBERNETES_PLUGIN."
    golang.build(MODULE, binary, {"main.version": version}, title, fix)
    return binary
