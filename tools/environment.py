"""The variables that select our tools and state, wherever the user has not chosen their own."""

import json
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s_pulumi.workstation import cache
from tools import places
from tools.console import SetupError
from tools.docker import context, engine
from tools.pulumi import backend, plugins

# The variables that we set, so that the next activation does not mistake them for the user's.
RECORD = "MONOK8S_ACTIVATED"
# A file of keys that takes the place of a stack.
KEYS = "MONOK8S_KEYS"


def _recorded() -> dict[str, str]:
    return dict(json.loads(os.environ.get(RECORD) or "{}"))


def _set(name: str, value: str) -> None:
    os.environ[name] = value
    os.environ[RECORD] = json.dumps({**_recorded(), name: value})


def _set_default(name: str, value: str | Path) -> None:
    if not os.environ.get(name):
        _set(name, str(value))


def _deactivate() -> None:
    recorded = _recorded()
    os.environ.pop(RECORD, None)
    added = recorded.pop("PATH", "").split(os.pathsep)
    os.environ["PATH"] = os.pathsep.join(directory for directory in os.get_exec_path() if directory not in added)
    for name, value in recorded.items():
        if os.environ.get(name) == value:
            del os.environ[name]


def enter() -> None:
    """Changes this process's environment, which every later step and child inherits."""
    _deactivate()
    ours = f"{places.programs()}{os.pathsep}{places.virtualenv() / 'bin'}"
    users = os.environ["PATH"]
    _set("PATH", ours)
    os.environ["PATH"] = f"{ours}{os.pathsep}{users}"
    _set_default("MONOK8S_CACHE", places.cache())
    _set_default("PULUMI_SKIP_UPDATE_CHECK", "true")
    if not os.environ.get("PULUMI_HOME"):
        _set("PULUMI_HOME", str(places.checkout_cache() / "pulumi"))
        # A login is the user's, and must outlive the cache.
        _set_default("PULUMI_CREDENTIALS_PATH", Path.home() / ".pulumi")
    if not os.environ.get("PULUMI_BACKEND_URL") and not backend.is_users_own():
        _set("PULUMI_BACKEND_URL", backend.url())
    if backend.is_in_use() and "PULUMI_CONFIG_PASSPHRASE" not in os.environ:
        _set_default("PULUMI_CONFIG_PASSPHRASE_FILE", backend.passphrase_file())
    if engine.OwnEngine.named().is_preferred():
        _set_default("DOCKER_HOST", engine.OwnEngine.named().host)
    if not os.environ.get("DOCKER_HOST"):
        for name, value in context.variables().items():
            _set(name, value)
    if plugins.downloads_failed():
        # Otherwise every run would wait for the download of a plugin that it does not use.
        _set_default("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION", "true")


def select_kubeconfig(stack: str) -> Path:
    try:
        path = cache.kubeconfig(stack.rpartition("/")[2]).absolute()
    except Failure as failure:
        raise SetupError(f"{failure}.", "Then run it again.") from None
    _set("KUBECONFIG", str(path))
    return path


def select_keys() -> None:
    # Slow to import, and only this needs it.
    from monok8s_pulumi.standalone import keyring

    # `activate` runs this in the checkout, and the shell may be anywhere.
    file = Path(os.environ.get("OLDPWD") or ".", os.environ[KEYS]).absolute()
    os.environ[KEYS] = str(file)
    select_kubeconfig(keyring.name_of(file))


def as_shell(before: Mapping[str, str]) -> str:
    """Returns the shell commands that turn the environment `before` into this process's."""
    removed = [f"unset {name}" for name in before if name not in os.environ]
    changed = [f"export {name}={shlex.quote(value)}" for name, value in os.environ.items() if before.get(name) != value]
    return "\n".join(removed + changed)
