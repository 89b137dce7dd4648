"""Boards are directories: those in image/boards, by name, and anyone's own, by path."""

import hashlib
import os
import platform
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from monok8s.base import documents, schema
from monok8s.base.errors import Failure
from monok8s.base.files import head
from monok8s.model.board import Architecture, Board, CompiledTree, Kernel
from monok8s_pulumi.workstation import sources

BUILT_IN = sources.ROOT / "image/boards"
_FRAGMENTS = sources.ROOT / "kernel/fragments"
MAX_FILE = 4 << 20
VENDOR = "vendor:"
_TREE_MAGIC, _TREE_HEADER = b"\xd0\x0d\xfe\xed", 40
_TREE_DOCS = "docs/how-to/add-a-board.md#use-a-compiled-device-tree"
_EXTEND_SDK = "extend mono-gateway-sdk instead (docs/reference/mono-gateway.md#the-two-kernels)"


class BoardDirectory(NamedTuple):
    board: Board
    # What `kernel` names outside the vendor's repository, by that name.
    files: dict[str, bytes]

    @property
    def digest(self) -> str:
        return hashlib.sha256(documents.encode([self.board, self.files])).hexdigest()


def workstation_architecture() -> Architecture:
    return "arm64" if platform.machine().lower() in ("aarch64", "arm64") else "amd64"


def is_path(text: str) -> bool:
    return "/" in text or text.startswith((".", "~"))


def names() -> list[str]:
    return sorted(file.parent.name for file in BUILT_IN.glob("*/board.json"))


def _read_bytes(file: Path) -> bytes:
    try:
        if not file.is_file():
            raise Failure(f"there is no file {file}")
        content = head(file, MAX_FILE)
    except OSError as error:
        raise Failure(f"{file} cannot be read ({error.strerror})") from None
    if len(content) > MAX_FILE:
        raise Failure(f"{file} is larger than {MAX_FILE >> 20} MiB")
    return content


def _read(file: Path) -> bytes:
    """As UTF-8 with Unix line ends, however it was saved."""
    try:
        # A patch may hold bytes of another encoding, which must stay as they are.
        text = documents.as_text(_read_bytes(file), "surrogateescape")
        return text.replace("\r\n", "\n").encode(errors="surrogateescape")
    except UnicodeError:
        raise Failure(f"{file} is damaged UTF-16; save it as UTF-8") from None


def _merged(base: Any, own: Any) -> Any:
    if isinstance(base, dict) and isinstance(own, dict):
        return base | {key: _merged(base.get(key), value) for key, value in own.items()}
    return own


def _layers(directory: Path) -> tuple[dict[str, Any], list[Path]]:
    """The settings, and the directories to look for a file in."""
    file = directory / "board.json"
    settings = documents.from_json(_read_bytes(file), str(file))
    if not isinstance(settings, dict):
        raise Failure(f"{file} is not a JSON object")
    base = settings.pop(next((key for key in settings if key.strip().lower() == "extends"), "extends"), None)
    # A node ignores keys that it does not know, but in a file that a person wrote they are mistakes.
    settings = schema.Reader(partial=True).checked(settings, Board, str(file))
    if base is None:
        return settings, [directory]
    base = base.strip().lower() if isinstance(base, str) else base
    if base not in (real := [name for name in names() if name != "lab"]):
        raise Failure(f"{file} extends {base!r}, which is none of {', '.join(real)}")
    inherited, directories = _layers(BUILT_IN / base)
    return _merged(inherited, settings), [directory, *directories]


def _owners_tree(wanted: CompiledTree, directories: list[Path]) -> bytes:
    if not (
        file := next((directory / wanted.file for directory in directories if (directory / wanted.file).exists()), None)
    ):
        raise Failure(
            f"this board needs a compiled device tree from its owner, and there is no {wanted.file}; "
            f"put it in {directories[-1].absolute()} ({_TREE_DOCS} says where to find one)"
        )
    content = _read_bytes(file)
    size = int.from_bytes(content[4:8], "big")
    if not content.startswith(_TREE_MAGIC) or not _TREE_HEADER <= size <= len(content):
        raise Failure(f"{file} is not a whole compiled device tree; copy it again, as {_TREE_DOCS} describes")
    # A copy of a flash partition has padding behind the tree.
    tree = content[:size]
    if lacking := [name for name in wanted.compatible if f"{name}\0".encode() not in tree]:
        raise Failure(
            f"{file} is for another board or other drivers: nothing in it is compatible with {' or '.join(lacking)}; "
            f"take the one that {_TREE_DOCS} describes"
        )
    return tree


def _named_files(kernel: Kernel, directories: list[Path], project: Path) -> dict[str, bytes]:
    files = {}
    if kernel.source == "debian" and "dpaa-sdk.config" in kernel.fragments:
        raise Failure(f"dpaa-sdk.config needs NXP's kernel tree, and `kernel.source` is Debian's; {_EXTEND_SDK}")
    for name in (*kernel.fragments, *kernel.patches, *kernel.device_tree):
        is_vendors = name.startswith(VENDOR)
        if ".." in (path := Path(name.removeprefix(VENDOR))).parts or path.is_absolute() or '"' in name:
            raise Failure(f"{name!r} is not a path inside the board's directory or the vendor's repository")
        if is_vendors and (not kernel.vendor or name in kernel.fragments):
            raise Failure(f"{name!r} needs `kernel.vendor`, which no built-in board sets, and cannot be a fragment")
        if not is_vendors:
            places = [directory / name for directory in (*directories, _FRAGMENTS)]
            files[name] = _read(next((file for file in places if file.exists()), places[0]))
    if tree := kernel.compiled_device_tree:
        files[tree.file] = _owners_tree(tree, [*directories, project])
    return files


def _described(directory: Path) -> tuple[Board, list[Path]]:
    settings, directories = _layers(directory)
    if settings.get("emulator") == "container":
        settings["architecture"] = workstation_architecture()
    return schema.read(settings, Board, str(directory / "board.json"), closed=True), directories


def _load(directory: Path, project: Path) -> BoardDirectory:
    board, directories = _described(directory)
    return BoardDirectory(board, _named_files(board.kernel, directories, project) if board.kernel else {})


@cache
def described(name: str) -> Board:
    """A built-in board's settings, which need no file of its owner's."""
    return _described(BUILT_IN / name)[0]


@cache
def _built_in(name: str) -> BoardDirectory:
    return _load(BUILT_IN / name, Path())


def _require_own_name(board: Board, text: str) -> None:
    """A directory may replace a built-in board on that board's hardware, so that its devices move by an upgrade."""
    if board.name in names():
        taken = described(board.name)
        if taken.emulator or board.emulator or (taken.name, taken.machine) != (board.name, board.machine):
            raise Failure(f"{text}/board.json has the name of a built-in board, {board.name}, and needs its own")


def find(text: str, project: Path = Path()) -> BoardDirectory:
    """`project` is where a relative path starts. For the program and its steps, that is the working directory."""
    if not is_path(text):
        if text not in names():
            raise Failure(f"there is no board {text}; name {', '.join(names())}, or a directory as in ./{text}")
        kernel = described(text).kernel
        return _load(BUILT_IN / text, project) if kernel and kernel.compiled_device_tree else _built_in(text)
    found = _load(project / os.path.expanduser(text), project)  # noqa: PTH111 (Path's own raises for an unknown user)
    board = found.board
    _require_own_name(board, text)
    if (
        not (board.is_generic or (board.kernel and board.has_bootloader))
        or board.shared_kernel
        or board.emulator == "container"
    ):
        raise Failure(f"{text}/board.json needs `kernel` and `uboot`, or `uefi`: only the board `lab` does without")
    return found
