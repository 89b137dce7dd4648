"""Whether the user has chosen a Pulumi backend. Overlooking one would make a second stack, with new keys."""

import functools
import json
import os
from pathlib import Path

import yaml

from tools import places, process, state

# The mark of a credentials file that PULUMI_CREDENTIAL_STORE has encrypted.
_ENCRYPTED = "$pulumiSecureStore"


def _project_names_a_backend() -> bool:
    try:
        url = yaml.safe_load((places.project() / "Pulumi.yaml").read_bytes())["backend"]["url"]
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return False
    return url not in (None, "", state.url())


@functools.cache
def _encrypted_login_is_ours() -> bool:
    """The CLI also records a backend that it was only given in PULUMI_BACKEND_URL, and only it can read the record."""
    if not places.state().exists():
        return False
    answers = (process.ask([cli, "--non-interactive", "whoami", "--json"]) for cli in process.users_programs("pulumi"))
    try:
        return bool(json.loads(next(filter(None, answers), "{}")).get("url") == state.url())
    except ValueError:
        return False


def _has_stored_login() -> bool:
    file = Path(os.environ.get("PULUMI_CREDENTIALS_PATH") or os.environ["PULUMI_HOME"], "credentials.json")
    try:
        stored = json.loads(file.read_bytes().strip() or b"{}")
    except FileNotFoundError:
        return False
    except (OSError, ValueError):
        # It may hold a login. Pulumi says what is wrong with it.
        return True
    if not isinstance(stored, dict):
        return True
    if _ENCRYPTED in stored:
        return not _encrypted_login_is_ours()
    return stored.get("current") not in (None, "", state.url())


def is_elsewhere() -> bool:
    return bool(os.environ.get("PULUMI_ACCESS_TOKEN")) or _project_names_a_backend() or _has_stored_login()
