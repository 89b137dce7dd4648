"""Reads the directory of `image.overlay` as a node will have it, and finds what a release cannot hold."""

import codecs
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from monok8s.base.schema import Invalid, quoted
from monok8s_pulumi.config.checks import dropins
from monok8s_pulumi.config.mistakes import ConfigError, Mistake

KEY = "image.overlay"
MAX_ENTRIES = 10_000
MAX_BYTES = 256 << 20
_MAX_MISTAKES = 20
# In the root these are links to their namesakes in /usr.
_MERGED = ("bin", "sbin", "lib", "lib64")
_MOUNTED = (
    "var",
    "data",
    "run",
    "tmp",
    "root",
    "dev",
    "proc",
    "sys",
    "etc/kubernetes",
    "etc/cni",
    "opt/local-path-provisioner",
    "opt/monok8s/config",
)
_REFUSED = {
    **dict.fromkeys(_MOUNTED, ("is hidden by what a boot mounts there", "move it, as to /etc or /usr/local")),
    **dict.fromkeys(
        ("etc/hostname", "etc/hosts", "etc/machine-id", "etc/resolv.conf"), ("is written at each boot", "remove it")
    ),
    **dict.fromkeys(
        (f"usr/lib/monok8s/{name}" for name in ("release", "release.json", "images")),
        ("is monok8s's own record of the release", "remove it; image.preload adds images"),
    ),
}
_DIRECTORIES = {*_MERGED, *(str(parent) for path in _REFUSED for parent in PurePosixPath(path).parents)}
_PROGRAM_DIRECTORIES = ("usr/bin", "usr/sbin", "usr/local/bin", "usr/local/sbin", "etc/init.d")
# A header with no key after it is only talk of keys.
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY( BLOCK)?-----(\s|\\[rn])+([A-Za-z0-9+/]{40}|Proc-Type:|Version:|Comment:)"
    rb"|PuTTY-User-Key-File-[0-9]: |AGE-SECRET-KEY-1[A-Z0-9]{58}|client-key-data\"?: *\"?LS0t"
)


class Entry(NamedTuple):
    # From the root, without the first slash.
    path: str
    kind: Literal["folder", "link", "file", "program"]
    # A link's target, or a file's bytes.
    content: bytes = b""


class _Found(NamedTuple):
    name: str
    path: str
    mode: int


def read(directory: str) -> list[Entry]:
    """Parents come first. Raises a ConfigError with every mistake.

    A relative path starts at the working directory, which for the program and its steps is the project's.
    """
    top = Path(os.path.expanduser(directory))  # noqa: PTH111 (Path's own raises for an unknown user)
    entries: dict[str, Entry] = {}
    mistakes: list[Mistake] = []
    try:
        if not top.is_dir():
            cause = f"{quoted(directory)} {'is not a directory' if top.exists() else 'does not exist'}"
            raise Invalid(cause, "name a directory that is laid out like /, from the project's directory or in full")
        # Listed in full first, so that a directory far too large is refused without being read.
        for found in list(_walk(top)):
            try:
                entry = _entry(top, found)
                if entries.setdefault(entry.path, entry) != entry:
                    raise Invalid(f"is in the directory twice, as {quoted('/' + entry.path)} on a node", "remove one")
            except Invalid as invalid:
                mistakes.append(Mistake(KEY, f"{quoted(found.name)} {invalid.cause}", invalid.fix))
    except Invalid as invalid:
        mistakes.append(Mistake(KEY, invalid.cause, invalid.fix))
    except OSError as error:
        name = quoted(str(error.filename or directory))
        mistakes.append(Mistake(KEY, f"{name} cannot be read ({error.strerror})", "make it readable, or remove it"))
    if mistakes:
        raise ConfigError(mistakes[:_MAX_MISTAKES])
    return sorted(entries.values())


def _walk(top: Path) -> Iterator[_Found]:
    count = size = 0
    fix = "name a smaller directory; large software belongs in image.packages or image.preload"
    waiting = [""]
    while waiting:
        parent = waiting.pop()
        with os.scandir(top / parent) as children:
            for child in children:
                if child.name == ".git":
                    continue
                name, status = parent + child.name, child.stat(follow_symlinks=False)
                is_folder = stat.S_ISDIR(status.st_mode)
                count, size = count + 1, size + (0 if is_folder else status.st_size)
                if count > MAX_ENTRIES:
                    raise Invalid(f"holds more than {MAX_ENTRIES} files and directories", fix)
                if size > MAX_BYTES:
                    raise Invalid(f"holds more than {MAX_BYTES >> 20} MiB", fix)
                merged = name.partition("/")[0] in _MERGED and (is_folder or bool(parent))
                found = _Found(name, f"usr/{name}" if merged else name, status.st_mode)
                yield found
                if is_folder and found.path not in _REFUSED:
                    waiting.append(f"{name}/")


def _entry(top: Path, found: _Found) -> Entry:
    if found.path in _REFUSED:
        raise Invalid(*_REFUSED[found.path])
    if stat.S_ISDIR(found.mode):
        return Entry(found.path, "folder")
    if found.path in _DIRECTORIES:
        raise Invalid("would replace a directory that a node needs", "make it a directory, or remove it")
    if stat.S_ISLNK(found.mode):
        return Entry(found.path, "link", bytes((top / found.name).readlink()))
    if not stat.S_ISREG(found.mode):
        raise Invalid("is a socket, pipe or device", "remove it; an overlay holds files, directories and links")
    content = _runnable((top / found.name).read_bytes())
    # Programs and libraries may carry keys for their self-tests.
    if not content.startswith(b"\x7fELF") and _PRIVATE_KEY.search(content):
        raise Invalid(
            "holds a private key, but a release is stored unencrypted on every node",
            "remove it, and hand the key over in a Kubernetes Secret",
        )
    dropins.check(found.path, content)
    if found.mode & stat.S_IXUSR:
        return Entry(found.path, "program", content)
    if content.startswith((b"#!", b"\x7fELF")) and found.path.rpartition("/")[0] in _PROGRAM_DIRECTORIES:
        raise Invalid("is a program that is not executable", "run `chmod +x` on it")
    return Entry(found.path, "file", content)


def _runnable(content: bytes) -> bytes:
    """Linux takes neither a byte order mark before `#!` nor a carriage return after the interpreter's name."""
    if content.startswith((b"\xff\xfe#\0!\0", b"\xfe\xff\0#\0!")):
        raise Invalid("is a script in UTF-16, which Linux cannot run", "save it as UTF-8")
    if not content.startswith((b"#!", codecs.BOM_UTF8 + b"#!")):
        return content
    script = content.removeprefix(codecs.BOM_UTF8)
    # A script with a clean first line may carry an archive, whose bytes must stay.
    is_text = b"\r" in script.partition(b"\n")[0] or b"\0" not in script
    return script.replace(b"\r\n", b"\n") if is_text else script
