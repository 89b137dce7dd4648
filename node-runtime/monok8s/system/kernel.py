"""Applies modules-load.d and sysctl.d. What fails becomes a notice, and stops no boot."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.model.board import Board
from monok8s.system import notices
from monok8s.system.rules import sysctl
from monok8s.system.rules.sysctl import Setting

T = TypeVar("T")
_HOSTS_KERNEL = "a lab device shares its host's kernel; it acts on real boards and in QEMU"


def _files(kind: str) -> list[Path]:
    by_name = {file.name: file for top in sysctl.DIRECTORIES for file in (paths.ROOT / top / kind).glob("[!.]*.conf")}
    return [by_name[name] for name in sorted(by_name)]


def _read(files: list[Path], parse: Callable[[bytes], Iterator[T]], faults: list[str]) -> Iterator[T]:
    for file in files:
        try:
            # A link to /dev/null hides a file of the same name.
            yield from parse(file.read_bytes() if file.is_file() else b"")
        except (Failure, OSError) as failure:
            faults.append(f"{file} is not in force from where {failure}; correct it in image.overlay")


def is_loaded(module: str) -> bool:
    return (paths.SYS / "module" / module.replace("-", "_")).exists()


def load_module(board: Board, name: str, *options: str) -> str | None:
    """Loads a module, or says why it is not loaded."""
    if board.shared_kernel:
        return None if is_loaded(name) else f"the module {name} is not loaded, since {_HOSTS_KERNEL}"
    try:
        run("modprobe", *options, name, timeout=30)
    except Failure as failure:
        return f"the module {name} is not loaded: {failure}; correct its name, or build it"
    return None


def load_modules(board: Board) -> None:
    faults: list[str] = []
    for name in dict.fromkeys(_read(_files("modules-load.d"), sysctl.modules, faults)):
        faults += filter(None, [load_module(board, name)])
    notices.replace("modules", faults)


def _expanded(settings: list[Setting]) -> dict[str, Setting]:
    """The settings by path. One that names a path goes over any pattern."""
    matched, named = {}, {}
    for setting in settings:
        if set(setting.path) & set("*?["):
            for file in sorted(paths.SYSCTL.glob(setting.path.replace("**", "*"))):
                matched[file.relative_to(paths.SYSCTL).as_posix()] = setting
        else:
            named[setting.path] = setting
    return matched | named


def _is_stand_in(file: Path) -> bool:
    """The lab's firmware mounts plain files over some of its host's settings."""
    return file.stat().st_dev != paths.SYSCTL.stat().st_dev


def unsettable(board: Board, path: str) -> str | None:
    """Returns why this node must not write a sysctl, if there is a reason."""
    if not (file := paths.SYSCTL / path).is_file():
        return "the kernel has no such setting; correct its name, or list its module in host.kernelModules"
    if board.shared_kernel and not (sysctl.is_namespaced(path) or _is_stand_in(file)):
        return _HOSTS_KERNEL
    return None


def set_sysctl(board: Board, path: str, value: str, source: str = "image.overlay") -> str | None:
    """Sets a sysctl, or returns why it is not set."""
    if cause := unsettable(board, path):
        return cause
    try:
        (paths.SYSCTL / path).write_text(value + "\n")
    except OSError as error:
        refused = f"the kernel refuses {value!r} ({error.strerror}); correct it in {source}"
        return _HOSTS_KERNEL if board.shared_kernel and isinstance(error, PermissionError) else refused
    return None


def set_sysctls(board: Board) -> None:
    faults: list[str] = []
    given = list(_read([*_files("sysctl.d"), paths.ROOT / "etc/sysctl.conf"], sysctl.settings, faults))
    defaults = {path: Setting(path, value, optional=True) for path, value in sysctl.DEFAULTS.items()}
    for path, setting in (defaults | _expanded(given)).items():
        if setting.value is None:
            continue
        cause = sysctl.overruled(setting._replace(path=path)) or set_sysctl(board, path, setting.value)
        if cause and not setting.optional:
            faults.append(f"the sysctl {sysctl.name_of(path)} is not set, since {cause}")
    notices.replace("sysctls", faults)
