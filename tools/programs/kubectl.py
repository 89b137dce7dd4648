"""Puts a kubectl on the PATH that is within one minor version of the cluster, which is all that kubectl supports."""

import re
from pathlib import Path

from tools import files, places, process
from tools.console import say
from tools.programs import conda, golang, vendors

MODULE = places.ROOT / "tools/kubectl"


def compiled_version() -> tuple[int, int]:
    """The minor and the patch that MODULE pins."""
    minor, patch = re.findall(r"k8s\.io/kubectl v0\.(\d+)\.(\d+)", (MODULE / "go.mod").read_text())[0]
    return int(minor), int(patch)


def needs_compiled(cluster_version: str) -> bool:
    """Older clusters get the prebuilt one, and so does a version that the program will refuse."""
    match = re.match(r"\s*v?1\.(\d{1,3})\.", cluster_version)
    return bool(match and int(match[1]) >= compiled_version()[0] - 1)


def _compile(binary: Path) -> None:
    minor, patch = compiled_version()
    stamps = {"gitVersion": f"v1.{minor}.{patch}", "gitMajor": "1", "gitMinor": str(minor), "gitCommit": ""}
    holders = ("k8s.io/component-base/version", "k8s.io/client-go/pkg/version")
    variables = {f"{holder}.{name}": value for holder in holders for name, value in stamps.items()}
    title = "Building kubectl (once; about 2 minutes on two cores)"
    golang.build(MODULE, binary, variables, title, "Check that Go's module proxy can be reached.")


def ensure(cluster_version: str = "", *, offline: bool = False) -> None:
    link = places.programs() / "kubectl"
    if not conda.pins("kubectl") and process.users_programs("kubectl"):
        return
    if not needs_compiled(cluster_version):
        files.link(link, vendors.install("kubectl") / "kubectl")
        return
    binary = places.cache() / "tools" / f"kubectl-{golang.fingerprint(MODULE)}"
    if offline and link.exists() and not binary.exists():
        say(f"warning: kubectl is too old for {cluster_version}. With a network, remove {link} and set up again.")
    else:
        _compile(binary)
        files.link(link, binary)
