"""Asks each pin's source for newer releases, through that source's own client and the user's settings for it."""

import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from monok8s.base.documents import Record
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run
from monok8s_pulumi.build.fetch.pins import Pin, numbers
from monok8s_pulumi.workstation import cache

_TIMEOUT = 300
# Not a candidate, a beta or a snapshot.
_RELEASE = re.compile(r"v?\d+((\.|p|\.post)\d+)+")


class Newer(Record, frozen=True, kw_only=True):
    source: str
    name: str
    file: str
    pinned: str
    # Each is empty unless it is later than the pin.
    same_minor: str = ""
    newest: str = ""


class Unanswered(Record, frozen=True, kw_only=True):
    source: str
    names: tuple[str, ...]
    why: str


class Report(Record, frozen=True, kw_only=True):
    outdated: tuple[Newer, ...]
    unanswered: tuple[Unanswered, ...]
    # How many pins are the newest that their source has.
    current: int


def _compared(pin: Pin, versions: Iterable[str]) -> Newer:
    later = sorted((version for version in versions if numbers(version) > numbers(pin.version)), key=numbers)
    patches = [version for version in later if numbers(version)[:2] == numbers(pin.version)[:2]]
    patch, newest = (found[-1] if found else "" for found in (patches, patches if pin.keeps_minor else later))
    return Newer(source=pin.source, name=pin.name, file=pin.file, pinned=pin.version, same_minor=patch, newest=newest)


def _among_releases(pin: Pin, versions: Iterable[str]) -> Newer:
    if not (releases := [version for version in versions if _RELEASE.fullmatch(version)]):
        raise Failure(f"it lists no release of {pin.name}")
    return _compared(pin, releases)


def _names(pins: Sequence[Pin]) -> list[str]:
    return sorted({pin.name for pin in pins})


def _conda(channel: str, pins: Sequence[Pin]) -> list[Newer]:
    query = Path(__file__).with_name("condaquery.py")
    versions = json.loads(run(sys.executable, "-P", query, channel, *_names(pins), timeout=_TIMEOUT))
    return [_among_releases(pin, versions[pin.name]) for pin in pins]


def _go(pins: Sequence[Pin]) -> list[Newer]:
    """Asks with the user's Go, or else the one that the set-up has fetched."""
    go = shutil.which("go") or next(cache.directory().glob("tools/go-*/bin/go"), "go")
    # Outside any module, so that nothing else is looked up and no go.sum is written.
    with tempfile.TemporaryDirectory() as nowhere:
        output = run(go, "-C", nowhere, "list", "-m", "-versions", *_names(pins), timeout=_TIMEOUT)
    versions = {name: rest for name, *rest in map(str.split, output.splitlines())}
    return [_among_releases(pin, versions.get(pin.name, ())) for pin in pins]


def _python(pins: Sequence[Pin]) -> list[Newer]:
    """Asks uv, which reports only the newest version for the nodes' Python."""
    uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
    options = ("--no-deps", "--no-build", "--no-cache", "--universal", "--python-version=3.13", "--no-python-downloads")
    output = run(uv, "pip", "compile", "--color=never", *options, "-", stdin="\n".join(_names(pins)), timeout=_TIMEOUT)
    newest = re.findall(r"^([\w.-]+)==(\S+)", output, re.MULTILINE)
    if missing := set(_names(pins)) - {name for name, _ in newest}:
        raise Failure(f"it lists no release of {', '.join(sorted(missing))}")
    return [_compared(pin, (version for name, version in newest if name == pin.name)) for pin in pins]


def _after_commit(pin: Pin, refs: dict[str, str], tags: dict[str, str]) -> Newer:
    """Compares a commit pin: with later tags of its form if it is tagged, or else with the branches' heads."""
    if own := [tag for tag, commit in tags.items() if commit == pin.version and numbers(tag)]:
        form = re.sub(r"\d+", "0", tag := max(own, key=numbers))
        return _compared(pin._replace(version=tag), (one for one in tags if re.sub(r"\d+", "0", one) == form))
    newest = "" if pin.version in refs.values() else refs.get("HEAD", "")[:12] or "another commit"
    return Newer(source=pin.source, name=pin.name, file=pin.file, pinned=pin.version[:12], newest=newest)


def _git(pins: Sequence[Pin]) -> list[Newer]:
    wanted = ("HEAD", "refs/heads/*", "refs/tags/*")
    output = run("env", "GIT_TERMINAL_PROMPT=0", "git", "ls-remote", "--", pins[0].name, *wanted, timeout=_TIMEOUT)
    # An annotated tag comes twice, and the second time with its commit.
    refs = {ref.removesuffix("^{}"): commit for commit, ref in map(str.split, output.splitlines())}
    tags = {ref.removeprefix("refs/tags/"): commit for ref, commit in refs.items() if ref.startswith("refs/tags/")}
    return [_among_releases(p, tags) if _RELEASE.fullmatch(p.version) else _after_commit(p, refs, tags) for p in pins]


def _why(failure: Failure) -> str:
    output = failure.output if isinstance(failure, CommandFailure) and failure.output else str(failure)
    # A mirror's address may hold a password.
    return " ".join(re.sub(r"://[^/\s]*@", "://", output).split())[:400]


def report(pins: Sequence[Pin], channel: str) -> Report:
    """Compares the pins with their sources, asking each registry and each repository once."""
    clients: dict[str, Callable[[Sequence[Pin]], list[Newer]]]
    clients = {"conda": partial(_conda, channel), "go": _go, "python": _python, "git": _git}
    questions: dict[tuple[str, str], list[Pin]] = {}
    for pin in pins:
        questions.setdefault((pin.source, pin.name if pin.source == "git" else ""), []).append(pin)
    answers: list[Newer] = []
    unanswered = []
    with ThreadPoolExecutor(max(1, len(questions))) as pool:
        asked = [(source, about, pool.submit(clients[source], about)) for (source, _), about in questions.items()]
        for source, about, answer in asked:
            try:
                answers += answer.result()
            except Failure as failure:
                unanswered.append(Unanswered(source=source, names=tuple(_names(about)), why=_why(failure)))
    outdated = tuple(answer for answer in answers if answer.newest)
    return Report(outdated=outdated, unanswered=tuple(unanswered), current=len(answers) - len(outdated))
