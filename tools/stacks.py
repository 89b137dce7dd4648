"""Finding, making and selecting stacks, through the CLI so that any backend works."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from tools import files, places, state
from tools.console import SetupError, say

DEFAULT = "dev"
EMULATED_BOARDS = ("lab", "qemu", "qemu-arm64")


@dataclass(frozen=True)
class Stack:
    name: str
    selected: bool
    resources: int


def _pulumi(*arguments: str) -> str:
    command = ["pulumi", "--non-interactive", *arguments]
    result = subprocess.run(command, cwd=places.project(), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise SetupError(
            f"`pulumi {' '.join(arguments[:2])}` failed: {result.stderr.strip().removeprefix('error: ')}",
            "Correct that, and run it again.",
        )
    return result.stdout


def existing() -> list[Stack]:
    rows = json.loads(_pulumi("stack", "ls", "--json"))
    return [Stack(row["name"], row["current"], row.get("resourceCount", 0)) for row in rows]


def find(name: str, stacks: list[Stack]) -> Stack | None:
    # The CLI leaves out the default organisation.
    return next((stack for stack in stacks if name == stack.name or name.endswith(f"/{stack.name}")), None)


def file_of(name: str) -> Path:
    return places.project() / f"Pulumi.{name.rpartition('/')[2]}.yaml"


def settings(stack_file: Path) -> dict[str, object]:
    try:
        found = yaml.safe_load(stack_file.read_bytes()) if stack_file.exists() else None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SetupError(f"{stack_file.name} is not valid YAML: {error}", "Correct it, and run it again.") from None
    return found if isinstance(found, dict) else {}


def _make(name: str) -> None:
    stack_file = file_of(name)
    provider = settings(stack_file).get("secretsprovider", "default")
    written = state.text_of(stack_file)
    _pulumi("stack", "init", name, f"--secrets-provider={provider}")
    # The CLI sorts the file's keys when it adds the salt. Keep the user's layout, so that one line is the whole change.
    if provider == "default" and written.endswith("\n") and (salt := state.SALT_LINE.search(state.text_of(stack_file))):
        files.write(stack_file, state.SALT_LINE.sub("", written) + salt[0])
    say(f"Made the stack {name}")


def select(name: str, stacks: list[Stack]) -> None:
    """Makes the stack if it is missing."""
    state.drop_orphaned_salt(file_of(name))
    stack = find(name, stacks)
    if stack is None:
        _make(name)
    elif not stack.selected:
        _pulumi("stack", "select", name)


def is_emulated(device: object) -> bool:
    """A board in a folder may be real, whatever it extends."""
    return isinstance(device, dict) and str(device.get("board")).strip().lower() in EMULATED_BOARDS


def require_lab_only(stack: Stack) -> None:
    devices = json.loads(_pulumi("config", "--json", "--stack", stack.name)).get("monok8s:devices", {})
    devices = devices.get("objectValue")
    if not devices or not isinstance(devices, dict):
        cause = f"{file_of(stack.name).name} lists no devices, so the stack {stack.name} may not be a lab"
    elif real := [name for name, spec in devices.items() if not is_emulated(spec)]:
        cause = f"The stack {stack.name} has devices whose board is not `lab` or `qemu`: {', '.join(real)}"
    else:
        return
    raise SetupError(
        f"{cause}. Destroying it would lose the keys to its fleet.",
        f"If you mean to, save them with `monok8s keys export`, then run: pulumi destroy --stack {stack.name}",
    )
