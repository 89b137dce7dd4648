"""An encrypted data partition: LUKS2, with one key that the TPM holds and one that the stack holds."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run, succeeds
from monok8s.boot import tpm
from monok8s.boot.rules import layout

PARTITION = paths.DISK.with_name("data")
OPENED = Path("/dev/mapper/monok8s-data")
# No udev runs that would make the device's node.
_CRYPTSETUP = ("env", "DM_DISABLE_UDEV=1", "cryptsetup", "--batch-mode")
# A recovery key is random, so a slow hash would add nothing.
_QUICK = ("--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000")
# With its key in the kernel's keyring, it could not grow without the recovery key.
_OPENING = ("open", "--disable-keyring", "--allow-discards")
_HEADERS = {0: b"LUKS\xba\xbe", 16384: b"SKUL\xba\xbe"}
_WRONG_KEY = 2


def is_encrypted() -> bool:
    """Either header counts: cryptsetup repairs the other, where e2fsck would write over both."""
    with PARTITION.open("rb") as stream:
        start = stream.read(2 * max(_HEADERS))
    return any(start.startswith(magic, offset) for offset, magic in _HEADERS.items())


def _with_key(key: str, *arguments: str | Path) -> None:
    run(*_CRYPTSETUP, *arguments, "--key-file=-", stdin=key)


@contextmanager
def _in_memory(key: str) -> Iterator[str]:
    with tempfile.NamedTemporaryFile("w", dir=paths.RUN) as file:
        file.write(key)
        file.flush()
        yield file.name


def _opens(key: str) -> bool:
    try:
        _with_key(key, "open", "--test-passphrase", "--disable-external-tokens", PARTITION)
    except CommandFailure as failure:
        if failure.status != _WRONG_KEY:
            raise
        return False
    return True


def working_key(keys: Sequence[str]) -> str:
    if key := next(filter(_opens, keys), None):
        return key
    raise Failure("no recovery key of this stack opens its data; import the keys that flashed it")


def seal(key: str, partition: Path = PARTITION) -> None:
    """Lets the TPM open it in a boot like this one, and in no other."""
    # Apart, since a cleared TPM has the same policy as before, which would count as enrolled.
    run("systemd-cryptenroll", "--wipe-slot=tpm2", partition)
    with _in_memory(key) as file:
        options = (f"--unlock-key-file={file}", f"--tpm2-device={tpm.DEVICE}", f"--tpm2-pcrs={tpm.POLICY}")
        run("systemd-cryptenroll", *options, partition, timeout=300)


def open_by_tpm() -> None:
    run(*_CRYPTSETUP, *_OPENING, "--token-only", PARTITION, OPENED.name)


def open_by_key(key: str, partition: Path = PARTITION) -> None:
    _with_key(key, *_OPENING, "--disable-external-tokens", partition, OPENED.name)


def grow() -> None:
    run(*_CRYPTSETUP, "resize", OPENED.name)


def replace_keys(new: str, earlier: Sequence[str]) -> None:
    """Goes on from any point at which the power was cut."""
    if (working := working_key([new, *earlier])) != new:
        with _in_memory(new) as file:
            _with_key(working, "luksAddKey", *_QUICK, PARTITION, file)
    for key in filter(_opens, earlier):
        _with_key(key, "luksRemoveKey", PARTITION)


@contextmanager
def created(disk: Path, partition: layout.Partition, key: str) -> Iterator[Path]:
    """Encrypts and seals a partition that the kernel does not know yet. Gives the device for its filesystem."""
    # What an earlier install wrote in the clear would stay until it is overwritten. Not every disk can do this.
    succeeds("blkdiscard", "--force", f"--offset={partition.start}", f"--length={partition.size}", disk)
    run("modprobe", "-a", "loop", "dm-crypt", "xts")
    place = (f"--offset={partition.start}", f"--sizelimit={partition.size}")
    loop = Path(run("losetup", "--find", "--show", *place, disk).strip())
    try:
        _with_key(key, "luksFormat", "--type=luks2", "--sector-size=4096", *_QUICK, loop)
        seal(key, loop)
        open_by_key(key, loop)
        yield OPENED
    finally:
        with suppress(CommandFailure):
            run(*_CRYPTSETUP, "close", OPENED.name)
        run("losetup", "--detach", loop)
