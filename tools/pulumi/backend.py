"""Our file backend and its generated passphrase, used unless the user has chosen a backend."""

import base64
import functools
import hashlib
import json
import os
import re
import secrets
from pathlib import Path

import yaml
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s_pulumi.workstation import project
from tools import files, places, process
from tools.console import SetupError, say

SALT_LINE = re.compile(r"""^encryptionsalt: *["']?([^\s"']+).*\n?""", re.MULTILINE)
# The mark of a credentials file that PULUMI_CREDENTIAL_STORE has encrypted.
_ENCRYPTED = "$pulumiSecureStore"


def url() -> str:
    return f"file://{places.state()}"


def passphrase_file() -> Path:
    return places.state() / "passphrase"


def is_in_use() -> bool:
    return os.environ.get("PULUMI_BACKEND_URL") == url()


def _passphrase_is_in_use() -> bool:
    named = os.environ.get("PULUMI_CONFIG_PASSPHRASE_FILE") == str(passphrase_file())
    return named and "PULUMI_CONFIG_PASSPHRASE" not in os.environ


def _stacks_containing(text: str) -> list[str]:
    checkpoints = sorted(places.state().glob(".pulumi/stacks/*/*.json"))
    return [checkpoint.stem for checkpoint in checkpoints if text in checkpoint.read_text()]


def project_name() -> str:
    try:
        return project.name(places.project() / "Pulumi.yaml")
    except Failure as failure:
        raise SetupError(f"{failure}.", "Then run it again.") from None


def has_resources(stack: str) -> bool:
    """Whether our backend holds this project's stack of that name, and it is not empty."""
    file = places.state() / ".pulumi/stacks" / project_name() / f"{stack}.json"
    try:
        return bool(json.loads(file.read_bytes())["checkpoint"]["latest"]["resources"])
    except (FileNotFoundError, ValueError, KeyError):
        return False


def ensure() -> None:
    if not is_in_use():
        return
    places.state().mkdir(mode=0o700, parents=True, exist_ok=True)
    with files.locked(places.state(), "passphrase"):
        if passphrase_file().exists() or not _passphrase_is_in_use():
            return
        if stacks := _stacks_containing('"salt":'):
            raise SetupError(
                f"{passphrase_file()} is missing, and these stacks are encrypted: {', '.join(stacks)}.",
                f"Restore it, or set PULUMI_CONFIG_PASSPHRASE. To give up those stacks, move {places.state()} away.",
            )
        files.write(passphrase_file(), f"{secrets.token_urlsafe(32)}\n", 0o600)
        say(f"Made the passphrase {passphrase_file()}: back up its directory, which also holds the stacks")


def _passphrase_opens(salt: str) -> bool:
    """Whether our passphrase matches. A salt ends in a known word, encrypted with the passphrase's key."""
    try:
        _, seed, _, nonce, sealed = salt.split(":")
        passphrase = passphrase_file().read_bytes().strip()
        key = hashlib.pbkdf2_hmac("sha256", passphrase, base64.b64decode(seed), 1_000_000)
        AESGCM(key).decrypt(base64.b64decode(nonce), base64.b64decode(sealed), None)
    except (InvalidTag, ValueError):
        return False
    return True


def text_of(stack_file: Path) -> str:
    """Reads a stack's file. Like Pulumi, it accepts CRLF, a byte order mark and UTF-16."""
    return documents.as_text(stack_file.read_bytes()).replace("\r\n", "\n") if stack_file.exists() else ""


def drop_orphaned_salt(stack_file: Path) -> None:
    """Removes a salt from the stack's file if its passphrase was deleted along with the state."""
    text = text_of(stack_file)
    salt = SALT_LINE.search(text)
    if not salt or not _passphrase_is_in_use() or _stacks_containing(salt[1]) or _passphrase_opens(salt[1]):
        return
    if re.search(r"\bsecure[\"']?:", text):
        raise SetupError(
            f"{stack_file.name} holds secrets that {passphrase_file()} does not open.",
            "Set PULUMI_CONFIG_PASSPHRASE to the passphrase that they were set with. If it is lost, delete the"
            " `secure:` values from the file, run this again, and set them anew.",
        )
    files.write(stack_file, SALT_LINE.sub("", text))
    say(f"Dropped the salt of a lost passphrase from {stack_file.name}")


def _project_names_a_backend() -> bool:
    try:
        named = yaml.safe_load((places.project() / "Pulumi.yaml").read_bytes())["backend"]["url"]
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return False
    return named not in (None, "", url())


@functools.cache
def _encrypted_login_is_ours() -> bool:
    """Asks the CLI for its encrypted login. It also records a backend that it only got in PULUMI_BACKEND_URL."""
    clis = process.users_programs("pulumi")
    answers = (process.ask_json([cli, "--non-interactive", "whoami", "--json"]) for cli in clis)
    return places.state().exists() and next(filter(None, answers), {}).get("url") == url()


def _has_stored_login() -> bool:
    file = Path(os.environ.get("PULUMI_CREDENTIALS_PATH") or os.environ["PULUMI_HOME"], "credentials.json")
    try:
        stored = json.loads(file.read_bytes().strip() or b"{}")
    except FileNotFoundError:
        return False
    except (OSError, ValueError):
        # It may hold a login. Pulumi will report what is wrong with the file.
        return True
    if not isinstance(stored, dict):
        return True
    if _ENCRYPTED in stored:
        return not _encrypted_login_is_ours()
    return stored.get("current") not in (None, "", url())


def is_users_own() -> bool:
    """Whether the user has chosen a backend. Overlooking one would create a second stack, with new keys."""
    return bool(os.environ.get("PULUMI_ACCESS_TOKEN")) or _project_names_a_backend() or _has_stored_login()
