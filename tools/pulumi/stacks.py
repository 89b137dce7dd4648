"""Finds, creates and selects stacks, through the CLI so that any backend works."""

import json
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from tools import files, places
from tools.console import SetupError, say
from tools.pulumi import backend

DEFAULT = "dev"
EMULATED_BOARDS = ("lab", "qemu", "qemu-arm64", "qemu-uefi")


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


def existing(*options: str) -> list[Stack]:
    rows = json.loads(_pulumi("stack", "ls", "--json", *options))
    return [Stack(row["name"], row["current"], row.get("resourceCount", 0)) for row in rows]


def find(name: str, stacks: list[Stack]) -> Stack | None:
    listed = next((stack for stack in stacks if stack.name == name), None)
    if listed or "/" not in name:
        return listed
    # The list leaves out the project and the default organisation, which a name may have.
    for stack in existing("--fully-qualify-stack-names"):
        parts = stack.name.split("/")
        if name in (stack.name, f"{parts[0]}/{parts[-1]}"):
            return stack
    return None


def same_named(name: str, stacks: list[Stack]) -> list[Stack]:
    """The stacks of this name in every organisation. They share one stack file, lab and kubeconfig."""
    return [stack for stack in stacks if file_of(stack.name) == file_of(name)]


def file_of(name: str) -> Path:
    return places.project() / f"Pulumi.{name.rpartition('/')[2]}.yaml"


def _settings(stack_file: Path) -> dict[str, object]:
    try:
        found = yaml.safe_load(stack_file.read_bytes()) if stack_file.exists() else None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SetupError(f"{stack_file.name} is not valid YAML: {error}", "Correct it, and run it again.") from None
    return found if isinstance(found, dict) else {}


def unchecked_config(name: str) -> dict[str, object]:
    """Reads the stack's file directly, since Pulumi may not be installed yet. The program reports mistakes in it."""
    config = _settings(file_of(name)).get("config")
    return {str(key).rpartition(":")[2]: value for key, value in config.items()} if isinstance(config, dict) else {}


def _require_no_duplicate(name: str, stacks: list[Stack]) -> None:
    """Refuses a second stack for the same devices. It would have new keys, which they do not accept."""
    anyway = f"If you want a second stack, run: pulumi stack init {name}"
    if other := next((stack.name for stack in same_named(name, stacks) if stack.resources), None):
        raise SetupError(
            f"There is no stack {name}, but there is {other}, which also reads {file_of(name).name}.",
            f"To use that one, run: make up STACK={other}\n{anyway}",
        )
    if not backend.is_in_use() and backend.has_resources(file_of(name).stem.removeprefix("Pulumi.")):
        raise SetupError(
            f"The backend that you are logged in to has no stack {name}, but {places.state()} has one, with its keys.",
            f"To use that one, run: export PULUMI_BACKEND_URL={shlex.quote(backend.url())}\n{anyway}",
        )


def _create(name: str) -> None:
    stack_file = file_of(name)
    provider = _settings(stack_file).get("secretsprovider", "default")
    written = backend.text_of(stack_file)
    _pulumi("stack", "init", name, f"--secrets-provider={provider}")
    # The CLI sorts the file's keys when it adds the salt. Keep the user's layout, so that one line is the whole change.
    if (
        provider == "default"
        and written.endswith("\n")
        and (salt := backend.SALT_LINE.search(backend.text_of(stack_file)))
    ):
        files.write(stack_file, backend.SALT_LINE.sub("", written) + salt[0])
    say(f"Made the stack {name}")


def select(name: str, stacks: list[Stack]) -> None:
    """Selects the stack, and creates it if it is missing."""
    backend.drop_orphaned_salt(file_of(name))
    stack = find(name, stacks)
    if stack is None:
        _require_no_duplicate(name, stacks)
        _create(name)
    elif not stack.selected:
        _pulumi("stack", "select", name)


def is_emulated(device: object) -> bool:
    """Whether the device has a built-in emulated board. A custom board may be real, whatever it extends."""
    return isinstance(device, dict) and str(device.get("board")).strip().lower() in EMULATED_BOARDS


def why_not_a_lab(name: str) -> str | None:
    config = json.loads(_pulumi("config", "--json", "--stack", name))
    devices = config.get(f"{backend.project_name()}:devices", {}).get("objectValue")
    if not devices or not isinstance(devices, dict):
        return f"{file_of(name).name} lists no devices, so the stack {name} may not be a lab"
    if real := [device for device, spec in devices.items() if not is_emulated(spec)]:
        return f"The stack {name} has devices whose board is not `lab` or `qemu`: {', '.join(real)}"
    # The file may have been reverted to its committed version while the state still holds real devices.
    nodes = json.loads(_pulumi("stack", "output", "--json", "--stack", name)).get("nodes")
    if isinstance(nodes, dict) and (real := [device for device, spec in nodes.items() if not is_emulated(spec)]):
        return f"The state of the stack {name} has devices whose board is not `lab` or `qemu`: {', '.join(real)}"
    return None


def require_lab_only(stack: Stack) -> None:
    if cause := why_not_a_lab(stack.name):
        raise SetupError(
            f"{cause}. `make down` is only for a lab.",
            f"If you mean to, run: pulumi destroy --stack {stack.name}\n"
            "That leaves the devices running, and keeps their keys (see docs/how-to/recover-a-lost-state.md).",
        )
