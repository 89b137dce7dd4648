"""Programs from conda-forge, pinned file by file in conda-pins.json. Nothing is solved and no index is read."""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

from tools import files, places, process
from tools.console import SetupError

PINS = places.ROOT / "tools/conda-pins.json"


def pins(tool: str) -> dict[str, str]:
    """The sha256 of each of the tool's packages; empty on a system that has none."""
    return dict(json.loads(PINS.read_text()).get(places.system(), {}).get(tool, {}))


def install(tool: str) -> Path:
    """Returns the directory of the tool's programs."""
    packages = pins(tool)
    if not packages:
        raise SetupError(f"No {tool} is pinned for {places.system()}.", f"Install {tool} and put it on the PATH.")
    prefix = places.cache() / "tools" / f"{tool}-{places.fingerprint(*packages.values())}"
    # Packages contain their prefix, so the directory cannot be renamed into place. A file marks it complete.
    complete = prefix / ".complete"
    with files.locked(prefix.parent, tool):
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            fetch = [sys.executable, "-m", "tools.programs.conda", str(prefix), json.dumps(packages)]
            process.run(f"Fetching {tool}", fetch, "Check that conda-forge can be reached, and run it again.")
            complete.touch()
    return prefix / "bin"


async def _unpack(prefix: Path, packages: dict[str, str]) -> None:
    import rattler

    channel = rattler.Channel("conda-forge").base_url
    records = []
    for path, sha256 in packages.items():
        subdir, file_name = path.split("/")
        name, version, build = file_name.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
        package = rattler.PackageRecord(
            name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256)
        )
        records.append(rattler.RepoDataRecord(package, file_name, f"{channel}{path}", channel))
    await rattler.install(records, prefix, cache_dir=places.cache() / "conda", show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(_unpack(Path(sys.argv[1]), json.loads(sys.argv[2])))
    except Exception as error:  # rattler's exceptions have no other common base
        print(error, flush=True)
        os._exit(1)
    # rattler's threads can crash the interpreter while it shuts down.
    os._exit(0)
