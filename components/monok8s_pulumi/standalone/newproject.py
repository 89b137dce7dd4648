"""Writes a new Pulumi project that uses monok8s as a library."""

import importlib.metadata
import json
import re
import sys
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s_pulumi.config.checks import origin
from monok8s_pulumi.workstation import sources

# The name is also a part of the lab's containers' names.
_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", re.IGNORECASE)
_MAX_NAME = 40
# Pulumi would hand the project's configuration to the plugin of the same name.
_RESERVED_NAMES = ("command", "docker", "kubernetes", "pulumi")
_VIRTUALENV = ".venv"

_GITIGNORE = """\
/.venv
/out/
__pycache__/
# These hold tokens or keys.
*.env
*.env.work
/keys*.json
"""


def _project_name(directory: Path, given: str | None) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", directory.resolve().name.lower()).strip("-") if given is None else given
    if name in _RESERVED_NAMES:
        raise Failure(f"a project cannot be named {name}, as Pulumi or one of its plugins is; give another --name")
    if not _NAME.fullmatch(name) or len(name) > _MAX_NAME:
        rule = f"at most {_MAX_NAME} letters, digits and single hyphens, starting with a letter"
        raise Failure(
            f"{directory.resolve().name if given is None else given!r} cannot name a project; give --name {rule}"
        )
    return name


def _requirement() -> str:
    """Pins this exact monok8s, since any other builds another release and so would upgrade every node."""
    installed = importlib.metadata.distribution("monok8s")
    if not (origin := json.loads(installed.read_text("direct_url.json") or "{}")):
        return f"monok8s=={installed.version}"
    if control := origin.get("vcs_info"):
        return f"monok8s @ {control['vcs']}+{origin['url']}@{control['commit_id']}"
    return f"monok8s @ {origin['url']}"


def _files(name: str, in_virtualenv: bool) -> dict[str, str]:
    options = f"  options:\n    virtualenv: {_VIRTUALENV}\n" if in_virtualenv else ""
    return {
        "Pulumi.yaml": f'name: "{name}"\ndescription: A monok8s cluster\nruntime:\n  name: python\n{options}',
        "Pulumi.dev.yaml": (
            f'config:\n  {name}:version: "{origin.DEFAULT.bare}"\n'
            f"  {name}:devices:\n    cp1: {{role: control-plane, board: lab}}\n"
        ),
        "__main__.py": (sources.ROOT / "__main__.py").read_text(),
        "activate": Path(__file__).with_name("activate.sh").read_text(),
        "requirements.txt": f"{_requirement()}\n",
        ".gitignore": _GITIGNORE,
    }


def create(directory: Path, given_name: str | None) -> str:
    """Writes the project's files, unless one of them exists, and returns its name."""
    if directory.exists() and not directory.is_dir():
        raise Failure(f"{directory} is a file; name a directory")
    name, own, link = _project_name(directory, given_name), Path(sys.prefix).resolve(), directory / _VIRTUALENV
    in_virtualenv = sys.prefix != sys.base_prefix
    contents = _files(name, in_virtualenv)
    needs_link = in_virtualenv and link.resolve() != own
    wanted = [*contents, "Pulumi.yml", *([_VIRTUALENV] if needs_link else [])]
    if present := [file for file in wanted if (directory / file).exists() or (directory / file).is_symlink()]:
        raise Failure(f"{directory.resolve()} already has {', '.join(present)}. Nothing was written; use an empty one")
    directory.mkdir(parents=True, exist_ok=True)
    for file, text in contents.items():
        with (directory / file).open("x") as stream:
            stream.write(text)
    if needs_link:
        link.symlink_to(own)
    return name
