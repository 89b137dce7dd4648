"""`monok8s new`: a Pulumi project of one's own, outside the checkout."""

import importlib.metadata
import json
import re
import sys
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s_pulumi.cli.commands import Commands
from monok8s_pulumi.workstation import sources

# The name is also a part of the lab's containers' names.
_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", re.IGNORECASE)
_LONGEST = 40
# Pulumi would hand the project's configuration to the plugin of the same name.
_TAKEN = ("command", "docker", "kubernetes", "pulumi")
_VIRTUALENV = ".venv"

_IGNORED = """\
/.venv
/out/
__pycache__/
# These hold tokens or keys.
*.env
*.env.work
/keys*.json
"""


def _project_name(folder: Path, given: str | None) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-") if given is None else given
    if name in _TAKEN:
        raise Failure(f"a project cannot be named {name}, as Pulumi or one of its plugins is; give another --name")
    if not _NAME.fullmatch(name) or len(name) > _LONGEST:
        rule = f"at most {_LONGEST} letters, digits and single hyphens, starting with a letter"
        raise Failure(
            f"{folder.resolve().name if given is None else given!r} cannot name a project; give --name {rule}"
        )
    return name


def _requirement() -> str:
    """Where this monok8s came from. Another one is another release, and so an upgrade of every node."""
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
            f'config:\n  {name}:version: "{max(sources.pinned_versions()).bare}"\n'
            f"  {name}:devices:\n    cp1: {{role: control-plane, board: lab}}\n"
        ),
        "__main__.py": (sources.ROOT / "__main__.py").read_text(),
        "activate": Path(__file__).with_name("activate.sh").read_text(),
        "requirements.txt": f"{_requirement()}\n",
        ".gitignore": _IGNORED,
    }


def new(folder: Path, given_name: str | None) -> None:
    if folder.exists() and not folder.is_dir():
        raise Failure(f"{folder} is a file; name a folder")
    name, own, link = _project_name(folder, given_name), Path(sys.prefix).resolve(), folder / _VIRTUALENV
    in_virtualenv = sys.prefix != sys.base_prefix
    contents = _files(name, in_virtualenv)
    needs_link = in_virtualenv and link.resolve() != own
    wanted = [*contents, "Pulumi.yml", *([_VIRTUALENV] if needs_link else [])]
    if present := [file for file in wanted if (folder / file).exists() or (folder / file).is_symlink()]:
        raise Failure(f"{folder.resolve()} already has {', '.join(present)}. Nothing was written; use an empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in contents.items():
        with (folder / file).open("x") as stream:
            stream.write(text)
    if needs_link:
        link.symlink_to(own)
    print(f"Made the project {name} in {folder.resolve()}, with one lab device. Next, in that folder:")
    print("  . ./activate\n  pulumi up")


def add_to(top: Commands) -> None:
    text = "start a project, with a stack of one lab device"
    command = top.add_parser("new", help=text, description=text)
    command.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="FOLDER", help="default: this one")
    command.add_argument("--name", help="the Pulumi project's; default: the folder's")
    command.set_defaults(action=lambda arguments: new(arguments.folder, arguments.name))
