"""Installs the conda-forge packages pinned at a path of keys in versions.json: conda.py FILE PREFIX KEY..."""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

import rattler
from rattler.networking import RetryMiddleware


async def install(pins: list[dict[str, str]], prefix: Path) -> None:
    with tempfile.TemporaryDirectory() as cache:
        client = rattler.Client([RetryMiddleware(max_retries=4)])
        gateway = rattler.Gateway(cache_dir=Path(cache), client=client)
        # The binaries are used on their own, so their dependencies are left out.
        found = await gateway.query(["conda-forge"], ["linux-64"], [pin["spec"] for pin in pins], recursive=False)
        by_checksum = {record.sha256.hex(): record for records in found for record in records if record.sha256}
        if missing := [pin["spec"] for pin in pins if pin["sha256"] not in by_checksum]:
            sys.exit(f"conda-forge has no {', '.join(missing)} with the checksum that image/versions.json pins")
        records = [by_checksum[pin["sha256"]] for pin in pins]
        await rattler.install(records, prefix, cache_dir=Path(cache), client=client, show_progress=False)


if __name__ == "__main__":
    file, prefix, *keys = sys.argv[1:]
    pinned = json.loads(Path(file).read_text())
    for key in keys:
        pinned = pinned[key]
    asyncio.run(install(pinned if isinstance(pinned, list) else [pinned], Path(prefix)))
