"""What `ctl` and `monok8s` share: logs go to standard error, and a fault ends in one message."""

import argparse
import logging
import os
import sys
from collections.abc import Callable
from typing import NoReturn, TypeAlias, TypeVar

from monok8s.base import documents, schema
from monok8s.base.errors import Failure

T = TypeVar("T")
Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
MAX_REQUEST = 4 << 20


def add(
    commands: Commands, name: str, text: str, action: Callable[[argparse.Namespace], object], *, timed: bool = False
) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=text, description=text)
    command.set_defaults(action=action, timed=timed)
    return command


def request(kind: type[T]) -> T:
    """The first line of standard input. Secrets come this way, and never as arguments."""
    return documents.decode(sys.stdin.buffer.readline(MAX_REQUEST), kind, "the request on standard input")


def answer(value: object) -> None:
    print(documents.encode(value).decode())


def run(parser: argparse.ArgumentParser) -> NoReturn:
    arguments = parser.parse_args()
    # A log that goes to a file needs its times; one that a workstation is reading does not.
    layout = "%(asctime)s.%(msecs)03d %(message)s" if getattr(arguments, "timed", False) else "%(message)s"
    logging.basicConfig(format=layout, datefmt="%Y-%m-%dT%H:%M:%S")
    verbose = schema.BOOLEANS.get(os.environ.get("DEBUG", "").strip().lower() or "off", True)
    for package in ("monok8s", "monok8s_pulumi"):
        logging.getLogger(package).setLevel(logging.DEBUG if verbose else logging.INFO)
    try:
        arguments.action(arguments)
    except (Failure, OSError) as failure:
        if verbose:
            raise
        sys.exit(f"{parser.prog}: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)
