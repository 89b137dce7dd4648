"""The digest of a Docker build context, laid out as Pulumi's own plugin does so that the two agree."""

import hashlib
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_TOKEN = re.compile(r"\*\*/|\*\*|\\.|\[[^\]]+\]|.")


def _translate(token: str) -> str:
    is_class = token.startswith("[") and len(token) > 1
    return _WILDCARDS.get(token) or (token if is_class else re.escape(token[-1]))


@dataclass(frozen=True)
class Rule:
    """A line of .dockerignore. It covers the paths that it matches and all below them."""

    text: str
    keeps: bool

    def covers(self, path: str) -> bool:
        return re.fullmatch("".join(map(_translate, _TOKEN.findall(self.text))) + "(/.*)?", path) is not None

    def may_keep_below(self, directory: str) -> bool:
        literal = re.split(r"[*?\[\\]", self.text)[0]
        return self.keeps and (
            literal.startswith(f"{directory}/") or (literal != self.text and directory.startswith(literal))
        )


def _rules(context: Path, dockerfile: Path) -> list[Rule]:
    candidates = (Path(f"{dockerfile}.dockerignore"), context / ".dockerignore")
    text = next((file.read_text(encoding="utf-8-sig") for file in candidates if file.exists()), "")
    lines = (line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#"))
    return [Rule(posixpath.normpath(line.removeprefix("!").strip()).lstrip("/"), line[0] == "!") for line in lines]


def _walk(context: Path, directory: Path, rules: list[Rule]) -> Iterator[str]:
    for path in sorted(directory.iterdir()):
        name = path.relative_to(context).as_posix()
        kept = next((rule.keeps for rule in reversed(rules) if rule.covers(name)), True)
        if path.is_dir() and not path.is_symlink():
            if kept or any(rule.may_keep_below(name) for rule in rules):
                yield from _walk(context, path, rules)
        elif kept:
            yield name


def files(context: Path, dockerfile: Path) -> list[str]:
    return list(_walk(context, context, _rules(context, dockerfile)))


def _entry(name: str, mode: str, content: bytes) -> bytes:
    return os.fsencode(name) + mode.encode() + hashlib.sha256(content).digest() + b"\0"


def _file_entry(name: str, path: Path) -> bytes:
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        # Like Pulumi's own plugin, this fails on a link that dangles on the workstation.
        target = path.resolve(strict=True)
        absolute = path.is_absolute() or path.readlink().is_absolute()
        return _entry(name, "Lrwxrwxrwx", os.fsencode(target if absolute else os.path.relpath(target)))
    return _entry(name, stat.filemode(mode), path.read_bytes() if stat.S_ISREG(mode) else b"")


def digest(context: Path, dockerfile: Path) -> str:
    total = hashlib.sha256(_entry("Dockerfile", "-" * 10, dockerfile.read_bytes()))
    for name in files(context, dockerfile):
        total.update(_file_entry(name, context / name))
    return total.hexdigest()
