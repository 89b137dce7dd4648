"""Unpacks the archive that is pinned at a key of versions.json: tarball.py FILE PREFIX KEY"""

import hashlib
import io
import json
import sys
import tarfile
import urllib.request
from pathlib import Path


def install(pin: dict[str, str], prefix: Path) -> None:
    try:
        with urllib.request.urlopen(pin["url"], timeout=60) as answer:
            content = answer.read()
    except OSError as error:
        sys.exit(f"error: {pin['url']} cannot be downloaded: {error}; check the network, and run it again")
    if hashlib.sha256(content).hexdigest() != pin["sha256"]:
        sys.exit(f"error: {pin['url']} does not have the checksum that image/versions.json pins; check for a proxy")
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        tar.extractall(prefix, filter="data")


if __name__ == "__main__":
    file, prefix, key = sys.argv[1:]
    install(json.loads(Path(file).read_text())[key], Path(prefix))
