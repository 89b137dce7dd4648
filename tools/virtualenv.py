"""Installs uv and creates the checkout's virtualenv. This and its imports may use only the standard library."""

import importlib.util
import platform
import re
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from tools import files, places, process
from tools.console import SetupError, exit_with, say

LOCK = places.ROOT / "tools/requirements.txt"
# The newest for which every package of the lock has a wheel. hdiffpatch has none for 3.15.
NEWEST_PYTHON = (3, 14)
NETWORK_FIX = "Check that PyPI can be reached (for a mirror, set PIP_INDEX_URL and UV_DEFAULT_INDEX), and run it again."


def _pip(scratch: Path) -> list[str | Path]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if process.ask([sys.executable, "-m", "venv", scratch / "venv"]) is not None:
        return [scratch / "venv/bin/python", "-m", "pip"]
    fix = "Install your distribution's python3-pip or python3-venv package, and run it again."
    if not shutil.which("apt-get"):
        raise SetupError(f"{sys.executable} has neither pip nor ensurepip.", fix)
    # Debian's bare python3. Unpacking a package needs no root, and pip runs from its wheel.
    process.run("Fetching pip from Debian", ["apt-get", "download", "python3-pip-whl"], fix, cwd=scratch)
    process.run("Unpacking pip", ["dpkg-deb", "--extract", next(scratch.glob("*.deb")), scratch], fix)
    return [sys.executable, next(scratch.rglob("pip-*.whl")) / "pip"]


def _uv() -> Path:
    (pin,) = re.findall(r"^uv==.*\n(?: +--hash.*\n)+", LOCK.read_text(), re.MULTILINE)
    uv = places.cache() / "tools" / f"uv-{places.fingerprint(pin)}"
    with files.locked(uv.parent, "uv"):
        if not uv.exists():
            with tempfile.TemporaryDirectory(dir=uv.parent) as name:
                scratch = Path(name)
                (scratch / "pin.txt").write_text(pin)
                options = ["--require-hashes", "--no-cache-dir", "--only-binary=:all:", f"--target={scratch}/uv"]
                process.run(
                    "Fetching uv", [*_pip(scratch), "install", *options, "-r", scratch / "pin.txt"], NETWORK_FIX
                )
                (scratch / "uv/bin/uv").rename(uv)
    return uv


def _inputs() -> str:
    try:
        settings = tomllib.loads((places.ROOT / "pyproject.toml").read_text())
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"pyproject.toml is not valid: {error}", "Correct it, and run it again.") from None
    return places.fingerprint(LOCK.read_text(), repr(settings["project"]), repr(settings["tool"]["hatch"]))


def _is_usable(venv: Path) -> bool:
    check = f"import sys; sys.exit(sys.version_info[:2] > {NEWEST_PYTHON})"
    return (venv / "pyvenv.cfg").exists() and process.ask([venv / "bin/python", "-c", check]) is not None


def _make(venv: Path, uv: Path, env: dict[str, str]) -> None:
    shutil.rmtree(venv, ignore_errors=True)
    python, fix = str(Path(sys.executable).resolve()), "Name another Python: make PYTHON=python3.12"
    if sys.version_info[:2] > NEWEST_PYTHON:
        newest = ".".join(map(str, NEWEST_PYTHON))
        say(f"Some packages are not built for Python {platform.python_version()}, so uv finds or fetches an older one")
        python = f">=3.11,<{NEWEST_PYTHON[0]}.{NEWEST_PYTHON[1] + 1}"
        fix = f"Install a Python from 3.11 to {newest}, and name it: make PYTHON=python{newest}"
        env = {**env, "UV_PYTHON_INSTALL_DIR": str(places.cache() / "python")}
    process.run("Making the virtualenv", [uv, "venv", "--no-project", "--python", python, venv], fix, env=env)


def _install(venv: Path) -> None:
    uv = _uv()
    env = {"UV_CACHE_DIR": str(places.cache() / "uv"), "VIRTUAL_ENV": str(venv)}
    if not _is_usable(venv):
        _make(venv, uv, env)
    process.run("Installing Python packages", [uv, "pip", "sync", "--require-hashes", LOCK], NETWORK_FIX, env=env)
    editable: process.Command = [uv, "pip", "install", "--no-deps", "--no-build-isolation", "--editable", places.ROOT]
    process.run("Installing the checkout", editable, "Correct pyproject.toml, and run it again.", env=env)


def ensure() -> None:
    venv, shortcut = places.virtualenv(), places.ROOT / ".venv"
    if shortcut.exists() and not shortcut.is_symlink():
        raise SetupError(f"{shortcut} was not made by this set-up, which keeps a link there.", "Move it away.")
    stamp, inputs = venv / ".inputs", _inputs()
    with files.locked(venv.parent, "virtualenv"):
        if not (files.holds(stamp, inputs) and (venv / "bin/python").exists()):
            stamp.unlink(missing_ok=True)
            _install(venv)
            files.write(stamp, inputs)
        files.link(shortcut, venv)


if __name__ == "__main__":
    exit_with(ensure)
