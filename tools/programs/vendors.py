"""Downloads programs from their vendors, on a system for which conda-pins.json has no package."""

import json
import re
import shutil
from pathlib import Path

from tools import files, places, process
from tools.console import SetupError, say
from tools.programs import conda

PINS = places.ROOT / "tools/vendor-pins.json"


def _checksum_in(listing: str, name: str) -> str | None:
    """Finds the file's checksum in sha256sum's output, or accepts a bare checksum."""
    match = re.search(rf"^([0-9a-f]{{64}})(\s+\*?(\./)?{re.escape(name)})?\s*$", listing, re.MULTILINE)
    return match[1] if match else None


def _download(tool: str, pin: dict[str, str]) -> Path:
    # Imported late, since they are slow and a finished set-up does not need them.
    from monok8s.base.errors import Failure
    from monok8s_pulumi.build.fetch import downloads

    url, fix = pin["url"], f"Check the network and run it again, or put your own {tool} on the PATH."
    say(f"Fetching {tool}")
    try:
        if not (checksum := pin.get("sha256")):
            listing = downloads.retried(
                lambda: downloads.whole(downloads.get(pin["checksums"], downloads.MAX_DOCUMENT))
            )
            checksum = _checksum_in(listing.decode(errors="replace"), url.rpartition("/")[2])
        if not checksum:
            raise SetupError(f"{pin['checksums']} has no checksum for {tool}.", fix)
        return downloads.fetch(f"sha256:{checksum}", url, lambda: downloads.get(url, downloads.MAX_FILE))
    except Failure as failure:
        # The advice after the cause is about a stack's settings, and does not apply here.
        raise SetupError(f"{str(failure).partition('; ')[0]}.", fix) from None


def install(tool: str) -> Path:
    """Installs the tool, from conda-forge if it is pinned there. Returns the directory of its programs."""
    pin: dict[str, str] = json.loads(PINS.read_text()).get(places.system(), {}).get(tool, {})
    if conda.pins(tool) or not pin:
        return conda.install(tool)
    prefix = places.cache() / "tools" / f"{tool}-{places.fingerprint(*pin.values())}"
    with files.locked(prefix.parent, tool):
        if not prefix.exists():
            download, draft = _download(tool, pin), prefix.with_name(f"{prefix.name}.partial")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            if "programs" in pin:
                unpack = ["tar", "--no-same-owner", "-xzf", str(download), "-C", str(draft)]
                process.run(f"Unpacking {tool}", unpack, "Check the free space, and run it again.")
            else:
                shutil.copyfile(download, draft / tool).chmod(0o755)
            draft.rename(prefix)
    return prefix / pin.get("programs", "")
