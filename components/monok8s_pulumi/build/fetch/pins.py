"""Lists the versions that monok8s's source pins, and where each comes from. A wheel has only a release's pins."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from monok8s.addons import registry as addons
from monok8s.model import minors
from monok8s.model.board import Commit
from monok8s_pulumi.workstation import boards, sources

Source = Literal["conda", "go", "python", "git"]
_GITHUB = "https://github.com"


class Pin(NamedTuple):
    source: Source
    # A package, a module or a repository's address.
    name: str
    version: str
    file: str
    # True where a later minor has a pin of its own.
    keeps_minor: bool = False


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _by_minor(pins: Iterable[Pin]) -> list[Pin]:
    """Keeps the last patch of each minor, for something that is pinned several times."""
    ordered = sorted(pins, key=lambda pin: numbers(pin.version))
    newest = {numbers(pin.version)[:2]: pin for pin in ordered}.values()
    return [pin._replace(keeps_minor=pin != ordered[-1]) for pin in newest]


def _conda(root: Path) -> Iterator[Pin]:
    file = "image/versions.json"
    pinned = json.loads((root / file).read_text())
    yield from _by_minor(Pin("conda", "kubernetes-server", version, file) for version in pinned["kubernetes"])
    yield Pin("conda", "go", re.split("==| ", pinned["go"]["spec"])[1], file)
    if (root / (file := "tools/conda-pins.json")).exists():
        for tool, packages in json.loads((root / file).read_text())["Linux-x86_64"].items():
            listed = [path.partition("/")[2].rsplit("-", 2)[:2] for path in packages]
            # The others are the libraries that it needs.
            name, version = next((one for one in listed if one[0].startswith(tool)), listed[0])
            yield Pin("conda", name, version, file)


def _go(root: Path) -> Iterator[Pin]:
    """The Go modules that are built, without their dependencies."""
    found: dict[str, list[Pin]] = {}
    for file in sorted([*root.glob("image/go/*/go.mod"), *root.glob("tools/kubectl/go.mod")]):
        text = file.read_text()
        tools = re.findall(r"^(?:tool |\t)([^\s(]+)$", text, re.MULTILINE)
        for name, version, indirect in re.findall(r"^(?:require |\t)(\S+) (v\S+)( // indirect)?$", text, re.MULTILINE):
            if not indirect or any(f"{tool}/".startswith(f"{name}/") for tool in tools):
                found.setdefault(name, []).append(Pin("go", name, version, str(file.relative_to(root))))
    for file in sorted(root.glob("image/go/addons/*/module.json")):
        pin = json.loads(file.read_text())
        found[pin["module"]] = [Pin("go", pin["module"], pin["version"], str(file.relative_to(root)))]
    return (pin for pins in found.values() for pin in _by_minor(pins))


def _python(root: Path) -> Iterator[Pin]:
    for file in ("image/node-requirements.txt", "image/build/requirements.txt", "tools/requirements.txt"):
        if (root / file).exists():
            for name, version in re.findall(r"^([\w.-]+)==(\S+)", (root / file).read_text(), re.MULTILINE):
                yield Pin("python", name, version, file)


def _git(root: Path) -> Iterator[Pin]:
    file = "image/alpine-versions.json"
    pinned = json.loads((root / file).read_text())
    yield Pin("git", f"{_GITHUB}/alpinelinux/aports", f"v{pinned['alpine']}", file)
    yield from _by_minor(Pin("git", f"{_GITHUB}/cri-o/cri-o", f"v{one}", file) for one in pinned["cri-o"])
    for addon in addons.ALL:
        if addon.source:
            (repository, tags), file = addon.source, f"node-runtime/monok8s/addons/{addon.name}/rules.py"
            yield from _by_minor(Pin("git", f"{_GITHUB}/{repository}", tag, file) for tag in tags)
    file = "node-runtime/monok8s/model/minors.py"
    yield from _by_minor(Pin("git", f"{_GITHUB}/kubernetes/kubernetes", str(minor.patch), file) for minor in minors.ALL)
    etcd = sorted({minor.etcd_tag.partition("-")[0] for minor in minors.ALL})
    yield from _by_minor(Pin("git", f"{_GITHUB}/etcd-io/etcd", f"v{one}", file) for one in etcd)
    for name in boards.names():
        kernel = boards.described(name).kernel
        for tree in (kernel.source, kernel.vendor) if kernel else ():
            if isinstance(tree, Commit):
                yield Pin("git", tree.git, tree.commit, f"image/boards/{name}/board.json")


def listed() -> list[Pin]:
    return [pin for read in (_conda, _go, _python, _git) for pin in read(sources.ROOT)]
