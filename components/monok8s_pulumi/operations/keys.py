"""`monok8s keys`: a copy of the keys is what takes a fleet back after its state is lost."""

import logging
import sys
from pathlib import Path

from msgspec.structs import replace

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation.keys import MAX_SIZE, StackKeys, parse

log = logging.getLogger(__name__)


def new(file: Path) -> None:
    if file.exists() or file.is_symlink():
        raise Failure(f"{file} exists, and may hold the only keys to a fleet; use it, or choose another name")
    files.write(file, documents.encode(StackKeys.generate()) + b"\n", 0o600)
    log.info("wrote %s. Whoever holds it is root on every device, and nothing else can upgrade them: back it up", file)


def export(stack: Stack, file: str) -> None:
    content = documents.encode(stack.keys) + b"\n"
    if file == "-":
        sys.stdout.buffer.write(content)
        return
    path = Path(file)
    if path.exists() and not path.is_file():
        raise Failure(f"{path} is not an ordinary file; name one, or none for standard output")
    if path.exists() and path.read_bytes() not in (content, b""):
        raise Failure(f"{path} holds something else, perhaps another stack's keys; choose another name")
    files.write_chunks(path, [content], 0o600)
    log.info("wrote %s. Whoever holds it is root on every device: keep it safe, and away from the state", path)


def import_(stack: Stack, file: str) -> None:
    with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
        keys = parse(stream.read(MAX_SIZE + 1), "standard input" if file == "-" else file)
    if stack.devices and replace(stack.keys, release_seed=keys.release_seed) != keys:
        raise Failure(
            f"the stack {stack.name} has flashed {', '.join(stack.devices)} with other keys, and would be locked out "
            "of them; import into a new stack"
        )
    stack.pulumi("config", "set", "--secret", "keys", stdin=documents.encode(keys))
    log.info("the keys of %s are in the stack's configuration, encrypted; run `pulumi up`", keys.stack_id)


def rotate(stack: Stack) -> None:
    keys = replace(stack.keys, release_seed=StackKeys.generate().release_seed)
    stack.pulumi("config", "set", "--secret", "keys", stdin=documents.encode(keys))
    log.info("a new release key is in the stack's configuration. Run `pulumi up`, and then export the keys again")
