"""Builds Pulumi's kubernetes plugin from its Go module."""

import os
import re
from pathlib import Path

from tools import files, places, process
from tools.programs import vendors

MODULE = places.ROOT / "tools/kubernetes-plugin"
# The plugin mostly waits for an API server, and optimising it costs a quarter of the build's time.
FLAGS = ("-trimpath", "-buildvcs=false", "-modcacherw", "-gcflags=all=-N -l -dwarf=false")


def _go_version(text: str) -> tuple[int, ...]:
    match = re.search(r"\bgo ?(\d+)\.(\d+)", text)
    return tuple(map(int, match.groups())) if match else ()


def _go() -> tuple[Path, dict[str, str]]:
    needed = _go_version((MODULE / "go.mod").read_text())
    for go in process.users_programs("go"):
        if _go_version(process.ask([go, "version"], env={"GOTOOLCHAIN": "local"}) or "") >= needed:
            return go, {}
    return vendors.install("go") / "go", {"CGO_ENABLED": "0", "GOROOT": ""}


def build(version: str) -> Path:
    sources = ((MODULE / name).read_text() for name in ("main.go", "go.mod", "go.sum"))
    binary = places.cache() / "plugins" / f"kubernetes-{version}-{places.fingerprint(*FLAGS, *sources)}"
    with files.locked(binary.parent, "kubernetes"):
        if not binary.exists():
            go, env = _go()
            for variable, directory in (("GOCACHE", "go/build"), ("GOMODCACHE", "go/modules")):
                env[variable] = os.environ.get(variable) or str(places.cache() / directory)
            draft = binary.with_name(f"{binary.name}.partial")
            draft.unlink(missing_ok=True)
            process.run(
                "Building the kubernetes plugin (once; about 8 minutes on two cores)",
                [go, "build", "-v", *FLAGS, f"-ldflags=-s -w -X main.version={version}", "-o", draft],
                "Check that Go's module proxy can be reached, or name a binary in MONOK8S_KUBERNETES_PLUGIN.",
                env={**env, "GOTOOLCHAIN": "local", "GOWORK": "off"},
                cwd=MODULE,
            )
            draft.rename(binary)
    return binary
