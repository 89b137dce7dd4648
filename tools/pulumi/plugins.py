"""Installs Pulumi's provider plugins: the user's own, else downloaded ones, else ones made on this machine."""

import importlib.metadata
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from tools import files, places, process
from tools.console import SetupError, say
from tools.pulumi import kubernetes_plugin

RETRY_SECONDS = 24 * 3600
DOWNLOAD_SECONDS = 600

_downloading = threading.Lock()


def _version(name: str) -> str:
    """The engine asks for exactly the version of the plugin's Python SDK."""
    return importlib.metadata.version(f"pulumi-{name}")


def path_in(home: Path, name: str) -> Path:
    return home / f"plugins/resource-{name}-v{_version(name)}/pulumi-resource-{name}"


def _store() -> Path:
    return places.cache() / "plugins"


def downloads_failed() -> bool:
    mark = _store() / "download-failed"
    return mark.exists() and time.time() - mark.stat().st_mtime < RETRY_SECONDS


def _try_install(name: str, home: Path) -> str | None:
    """Downloads the plugin once. Returns the CLI's output if that fails."""
    command = ["pulumi", "--non-interactive", "plugin", "install", "resource", name, _version(name)]
    env = {**os.environ, "PULUMI_HOME": str(home)}
    log, started = _store() / "download.log", time.monotonic()
    with log.open("w") as output:
        child = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    for tick in range(1, DOWNLOAD_SECONDS * 10):
        # The CLI retries an unreachable host for a long time, so stop at its first error.
        if child.poll() is not None or "Will retry" in log.read_text(errors="replace"):
            break
        if tick % 200 == 0:
            say(f"Downloading the {name} plugin: {time.monotonic() - started:.0f} s")
        time.sleep(0.1)
    child.kill()
    return log.read_text(errors="replace") if child.wait() else None


def _download(name: str) -> Path | None:
    home = _store() / "downloads"
    binary = path_in(home, name)
    with _downloading, files.locked(_store(), "downloads"):
        if binary.exists() and not Path(f"{binary.parent}.partial").exists():
            return binary
        if downloads_failed():
            return None
        if process.with_retries(f"Downloading the {name} plugin", lambda: _try_install(name, home)) is not None:
            (_store() / "download-failed").touch()
            return None
    say(f"Downloaded the {name} plugin")
    return binary


def _given(name: str) -> Path | None:
    variable = f"MONOK8S_{name.upper()}_PLUGIN"
    if not os.environ.get(variable):
        return None
    binary = Path(os.environ[variable]).absolute()
    if not (binary.is_file() and os.access(binary, os.X_OK)):
        raise SetupError(f"{variable} names {binary}, which is not an executable file.", "Correct or unset it.")
    return binary


def write_offline(name: str, launcher: Path) -> Path:
    files.write_launcher(launcher, Path(sys.executable), f"tools.offline_plugins.{name}", _version(name))
    return launcher


def _made_here(name: str) -> Path:
    if name == "kubernetes":
        return kubernetes_plugin.build(_version(name))
    return write_offline(name, places.checkout_cache() / "offline-plugins" / name)


def ensure(names: Sequence[str], *, keep: bool = False) -> None:
    """Installs the plugins. With `keep`, no download is tried for one that is already installed."""
    newly_offline = []
    for name in names:
        installed, given = path_in(Path(os.environ["PULUMI_HOME"]), name), _given(name)
        # We only ever put links there, so a file is the user's.
        if installed.exists() and not installed.is_symlink():
            if given:
                raise SetupError(f"{installed} is in the way of {given}.", f"Run: pulumi plugin rm resource {name}")
            continue
        if keep and installed.exists() and not given:
            continue
        binary = given or _download(name) or _made_here(name)
        if binary.parent.name == "offline-plugins" and installed.resolve() != binary.resolve():
            newly_offline.append(name)
        files.link(installed, binary)
    if newly_offline:
        say(f"Pulumi's plugins cannot be downloaded here; using our offline ones for: {', '.join(newly_offline)}")
