"""Builds a program from a Go module in this directory tree."""

import os
import re
from pathlib import Path

from tools import files, places, process
from tools.programs import vendors

# These programs mostly wait for an API server, and optimising them costs a quarter of the build's time.
_FLAGS = ("-trimpath", "-buildvcs=false", "-modcacherw", "-gcflags=all=-N -l -dwarf=false")


def _go_version(text: str) -> tuple[int, ...]:
    match = re.search(r"\bgo ?(\d+)\.(\d+)", text)
    return tuple(map(int, match.groups())) if match else ()


def _go(module: Path) -> tuple[Path, dict[str, str]]:
    needed = _go_version((module / "go.mod").read_text())
    for go in process.users_programs("go"):
        if _go_version(process.ask([go, "version"], env={"GOTOOLCHAIN": "local"}) or "") >= needed:
            return go, {}
    return vendors.install("go") / "go", {"CGO_ENABLED": "0", "GOROOT": ""}


def fingerprint(module: Path) -> str:
    return places.fingerprint(*_FLAGS, *((module / name).read_text() for name in ("main.go", "go.mod", "go.sum")))


def build(module: Path, binary: Path, variables: dict[str, str], title: str, fix: str) -> None:
    """Builds the module, unless `binary` exists. The linker sets `variables`."""
    with files.locked(binary.parent, module.name):
        if binary.exists():
            return
        go, env = _go(module)
        for variable, directory in (("GOCACHE", "go/build"), ("GOMODCACHE", "go/modules")):
            env[variable] = os.environ.get(variable) or str(places.cache() / directory)
        draft = binary.with_name(f"{binary.name}.partial")
        draft.unlink(missing_ok=True)
        linker = " ".join(["-s -w", *(f"-X {name}={value}" for name, value in variables.items())])
        command: list[str | Path] = [go, "build", "-v", *_FLAGS, f"-ldflags={linker}", "-o", draft]
        process.run(title, command, fix, env={**env, "GOTOOLCHAIN": "local", "GOWORK": "off"}, cwd=module)
        draft.rename(binary)
