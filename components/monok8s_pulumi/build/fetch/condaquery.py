"""Prints the versions that a conda channel has of some packages: condaquery.py CHANNEL NAME...

A program of its own, because rattler's threads can crash the interpreter while it shuts down.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path


async def _versions(channel: str, names: list[str]) -> dict[str, list[str]]:
    import rattler

    # With a cached index, an unavailable channel could seem to answer.
    with tempfile.TemporaryDirectory() as cache:
        found = await rattler.Gateway(cache_dir=Path(cache)).query([channel], ["linux-64"], names, recursive=False)
        records = [record for records in found for record in records]
        return {name: [str(one.version) for one in records if one.name.normalized == name] for name in names}


if __name__ == "__main__":
    try:
        print(json.dumps(asyncio.run(_versions(sys.argv[1], sys.argv[2:]))), flush=True)
    except Exception as error:  # rattler's exceptions have no other common base
        print("install py-rattler" if isinstance(error, ImportError) else error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
