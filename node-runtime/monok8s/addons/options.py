"""The options of `ctl create` that several add-ons take: --board and --interface."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import msgspec

from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure
from monok8s.model.board import Board
from monok8s.model.release import ReleaseInfo

MANAGER = "ctl"
# Off a node, `ctl` runs from this.
CHECKOUT = Path(__file__).resolve().parents[3]
BUILT_IN = CHECKOUT / "image/boards"


def _merged(base: Any, own: Any) -> Any:
    both = isinstance(base, dict) and isinstance(own, dict)
    return base | {key: _merged(base.get(key), value) for key, value in own.items()} if both else own


def _settings(directory: Path, *, may_extend: int = 4) -> Any:
    try:
        with (directory / "board.json").open("rb") as stream:
            own = json.loads(stream.read(1 << 20))
    except (OSError, ValueError, RecursionError):
        raise Failure(
            f"{directory} has no board.json that can be read; give --board a board's name or directory"
        ) from None
    if may_extend and isinstance(own, dict) and isinstance(base := own.get("extends"), str):
        return _merged(_settings(BUILT_IN / base, may_extend=may_extend - 1), own)
    return own


def board(text: str | None, default: Path) -> Board:
    """The board that --board names. Without it, this node's, or off a node `default`."""
    if (release := files.load(paths.RELEASE, ReleaseInfo)) and text in (None, release.board.name):
        return release.board
    directory = default if not text else Path(text) if "/" in text or text.startswith(".") else BUILT_IN / text
    # The lab's is the workstation's, and nothing here depends on it.
    settings = _merged({"architecture": "amd64"}, _settings(directory))
    return documents.decode(msgspec.json.encode(settings), Board, str(directory / "board.json"))


def interfaces(values: list[str] | None, flag: str) -> list[str]:
    listed = [name.strip() for value in values or [] for name in value.split(",") if name.strip()]
    for name in listed:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,14}", name):
            raise Failure(f"{flag}: {name[:40]!r} is not an interface's name; use up to 15 characters, as in eth1")
    return list(dict.fromkeys(listed))


def add_to(create: argparse.ArgumentParser, takers: str) -> None:
    group = create.add_argument_group(takers)
    group.add_argument("--board", help="a name or a directory; default: this node's, or else the Mono Gateway")
    group.add_argument("--interface", action="append", help="the management port; default: the board's")
