"""Files of KEY=value lines, as people save them. No shell ever reads one, so nothing in a value is expanded."""

import re
import shlex
from collections.abc import Iterator, Mapping

from monok8s.base import documents
from monok8s.base.errors import Failure

MAX_SIZE = 64 * 1024
_LINE = re.compile(r"(?:export\s+)?(\w+)\s*=(.*)")
# Not str.splitlines, which also breaks at a form feed or U+2028 inside a value.
_LINE_END = re.compile(r"\r\n?|\n")
# A comment's blanks are matched from their first only, or a long run of them would be scanned once for each.
_QUOTED_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'[^']*'|\\.)|((?<!\s)\s+#.*|\s#.*)""")
# A shell drops these two backslashes between double quotes, and shlex does not.
_ESCAPE = re.compile(r"\\([$`])|(\\.)")


def text(data: bytes, what: str) -> str:
    if len(data) > MAX_SIZE:
        raise Failure(f"{what} is larger than {MAX_SIZE // 1024} KiB, so it is not a file of settings")
    return _LINE_END.sub("\n", documents.as_text(data))


def settings_lines(content: str) -> Iterator[tuple[int, str]]:
    """Each line that is neither blank nor a comment, with its number."""
    for number, line in enumerate(_LINE_END.split(content), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield number, line.strip()


def _without_comment(found: re.Match[str]) -> str:
    quoted = found[1] or ""
    return _ESCAPE.sub(lambda escape: escape[1] or escape[2], quoted) if quoted.startswith('"') else quoted


def assignment(line: str) -> tuple[str, str]:
    """The key in capitals, and its value. A ValueError never quotes the line, which may hold a token."""
    if "\0" in line:
        raise ValueError("it has a zero byte, as UTF-16 without a byte order mark does; save the file as UTF-8")
    if not (match := _LINE.fullmatch(line)):
        raise ValueError("write it as KEY=value")
    name, value = match[1].upper(), " ".join(shlex.split(_QUOTED_OR_COMMENT.sub(_without_comment, match[2])))
    if "\N{REPLACEMENT CHARACTER}" in value:
        raise ValueError(f"the value of {name} is not UTF-8; save the file as UTF-8")
    return name, value


def read(data: bytes, what: str) -> dict[str, str]:
    """A key's last line counts."""
    values, mistakes = {}, []
    for number, line in settings_lines(text(data, what)):
        try:
            name, value = assignment(line)
            values[name] = value
        except ValueError as error:
            mistakes.append(f"{what}, line {number}: {error}")
    if mistakes:
        raise Failure("\n".join(mistakes))
    return values


def line(name: str, value: str) -> str:
    if _LINE_END.search(value):
        raise Failure(f"{name} must be one line; take the line break out")
    return f"{name}={shlex.quote(value) if value else ''}"


def merge(target: str, values: Mapping[str, str]) -> str:
    """Keeps the target's comments and order, and appends the keys that it lacks."""
    lines, found = [], set()
    for kept in _LINE_END.split(target.rstrip("\r\n")) if target.strip() else []:
        match = _LINE.fullmatch(kept.strip())
        if match and (name := match[1].upper()) in values:
            comment = "".join(part[2] or "" for part in _QUOTED_OR_COMMENT.finditer(match[2]))
            lines.append(line(name, values[name]) + comment)
            found.add(name)
        else:
            lines.append(kept)
    lines += [line(name, value) for name, value in values.items() if name not in found]
    return "".join(f"{each}\n" for each in lines)
