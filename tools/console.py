"""The set-up's messages and errors. They all go to stderr, because `activate` evaluates stdout."""

import sys
from collections.abc import Callable
from typing import NoReturn


class SetupError(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}\n{fix}")


def say(message: str) -> None:
    # One write, so that parallel steps do not mix their lines.
    sys.stderr.write(f"{message}\n")


def exit_with(main: Callable[[], int | None]) -> NoReturn:
    try:
        sys.exit(main())
    except SetupError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error}\nCheck its permissions and free space, or move MONOK8S_CACHE or MONOK8S_STATE.")
    except KeyboardInterrupt:
        say("Interrupted. Run it again to continue.")
        sys.exit(130)
