"""The script that a vendor's recovery Linux fetches and runs, and the lines that start it."""

import gzip
import hashlib
import re
import shlex
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.boot.rules import layout

SCRIPT = "install.sh"
TABLE, BOOT = "table.img", "boot.img.gz"
_TEMPLATE = Path(__file__).with_name("recovery.sh")


def base_url(text: str) -> str:
    """Checks `--url` strictly, since it is typed into a shell unquoted."""
    if not re.fullmatch(r"http://[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?(/[A-Za-z0-9._~%/-]*)?", text):
        raise Failure(
            f"--url: {text!r} is not a plain HTTP address of a directory; write it as in http://10.0.0.2:8000"
        )
    return text.rstrip("/")


def script(directory: Path, url: str, disk: str) -> bytes:
    """The install script for the table and boot images in `directory`."""
    boot, state, last = map(layout.fixed, ("boot", "bootstate", "rootfsB"))
    table, packed = (directory / TABLE).read_bytes(), (directory / BOOT).read_bytes()
    with gzip.open(directory / BOOT) as unpacked:
        boot_sha256, boot_size = hashlib.file_digest(unpacked, "sha256").hexdigest(), unpacked.tell()
    # A longer table would run into the firmware.
    if (len(table), boot_size) != (layout.TABLE_END, boot.size):
        raise Failure(f"{TABLE} or {BOOT} does not fit the disk's layout; report this as a bug")
    values = {
        "url": url,
        "disk": disk,
        "table_size": len(table),
        "table_sha256": hashlib.sha256(table).hexdigest(),
        "packed_size": len(packed),
        "packed_sha256": hashlib.sha256(packed).hexdigest(),
        "boot_sha256": boot_sha256,
        "boot_start_mib": boot.start // MIB,
        "boot_mib": boot.size // MIB,
        "state_start_mib": state.start // MIB,
        "state_mib": state.size // MIB,
        "needed_mib": (last.start + last.size + layout.MIN_DATA) // MIB + 1,
    }
    return re.sub(r"@(\w+)@", lambda match: shlex.quote(str(values[match[1]])), _TEMPLATE.read_text()).encode()


def network_lines(interface: str, address: str, gateway: str) -> list[str]:
    addressing = f"ip addr add {address} dev {interface}" if address else f"udhcpc -i {interface}"
    return [f"ip link set {interface} up", addressing, *([f"ip route add default via {gateway}"] if gateway else [])]


def script_lines(url: str, content: bytes) -> list[str]:
    """The lines that fetch, check and run the script, which in turn holds the images' checksums."""
    checked = f"echo '{hashlib.sha256(content).hexdigest()}  {SCRIPT}' | sha256sum -c"
    return [f"wget -O {SCRIPT} {url}/{SCRIPT}", f"{checked} && sh {SCRIPT}"]
