"""Settings from several places, each remembered with where it came from."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from monok8s.base import envfile, files
from monok8s.base.errors import Failure

VARIABLES = "make's variables"


class Setting(NamedTuple):
    value: str
    origin: str


def content(file: Path) -> bytes:
    try:
        return files.head(file, envfile.MAX_SIZE)
    except OSError as error:
        raise Failure(f"{file} cannot be read ({error.strerror}); name a file of KEY=value lines") from None


def of(values: Mapping[str, str], origin: str) -> dict[str, Setting]:
    return {key.upper(): Setting(value, origin) for key, value in values.items()}


def of_file(file: Path) -> dict[str, Setting]:
    return of(envfile.read(content(file), str(file)), str(file))


def if_present(file: Path) -> dict[str, Setting]:
    return of_file(file) if file.exists() else {}
