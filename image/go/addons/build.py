"""Builds the add-ons' images, each from its Go module and that module's own go.sum: build.py BASE OUT NAME..."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import oci

LISTING = "addons.json"
SOURCE = Path(__file__).resolve().parent
_CERTIFICATES = "etc/ssl/certs/ca-certificates.crt"


def download(name: str, *command: str, cwd: Path) -> str:
    """Runs a Go command that downloads. Go gives up at the first fault, so it is repeated."""
    for pause in (0, 2, 5, 15):
        time.sleep(pause)
        done = subprocess.run(["go", *command], capture_output=True, text=True, check=False, cwd=cwd)
        if not done.returncode:
            return done.stdout
    cause = [line for line in (done.stderr or done.stdout).splitlines() if not line.startswith("go: downloading")]
    sys.exit(
        f"error: Go cannot download the modules of the add-on {name}; check this machine's access to Go's module "
        "proxy. Go says:\n" + "\n".join(cause[:10])
    )


def unpack(name: str, pin: dict[str, Any], source: Path) -> None:
    wanted = f"{pin['module']}@{pin['version']}"
    found = json.loads(download(name, "mod", "download", "-json", wanted, cwd=source.parent))
    if found["Sum"] != pin["sum"]:
        sys.exit(f"error: {wanted} has the checksum {found['Sum']}, and not the pinned one; check Go's module proxy")
    shutil.copytree(found["Dir"], source)
    for package in pin.get("without", ()):
        shutil.rmtree(source / package)
    if (SOURCE / name / "files").exists():
        shutil.copytree(SOURCE / name / "files", source, dirs_exist_ok=True)
    for old, new in pin.get("imports", {}).items():
        for file in source.rglob("*.go"):
            file.write_bytes(file.read_bytes().replace(f'"{old}"'.encode(), f'"{new}"'.encode()))


def compile_programs(name: str, pin: dict[str, Any], source: Path, out: Path) -> None:
    flags = ("-buildvcs=false", f"-ldflags=-s -X {pin['versionVariable']}={pin['version']}")
    for program, package in pin["programs"].items():
        total = len(download(name, "list", "-deps", package, cwd=source).split())
        command = ["go", "build", "-v", *flags, "-o", str(out / program), package]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=source) as go:
            assert go.stderr
            # Go names each package as it starts on it, apart from those in its cache.
            for count, line in enumerate(go.stderr, 1):
                print(line, end="", flush=True)
                if not count % 200:
                    print(f"progress: {program}: compiled {count} of at most {total} packages", flush=True)
        if go.returncode:
            sys.exit(go.returncode)


def build(name: str, base: Path, out: Path) -> dict[str, str]:
    pin = json.loads((SOURCE / name / "module.json").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        source, tree = Path(scratch, "source"), Path(scratch, "tree")
        unpack(name, pin, source)
        compile_programs(name, pin, source, tree / "usr/local/bin")
        (tree / _CERTIFICATES).parent.mkdir(parents=True)
        shutil.copy(base / _CERTIFICATES, tree / _CERTIFICATES)
        if applets := pin.get("busybox"):
            (tree / "usr/bin").mkdir()
            (tree / "bin").symlink_to("usr/bin")
            shutil.copy(base / "usr/bin/busybox", tree / "usr/bin")
            for applet in applets:
                (tree / "usr/bin" / applet).symlink_to("busybox")
        image, first = f"localhost/monok8s/{pin['image']}:{pin['version']}", next(iter(pin["programs"]))
        return oci.pack(tree, image, f"/usr/local/bin/{first}", os.environ["GOARCH"], out)


if __name__ == "__main__":
    base, out = map(Path, sys.argv[1:3])
    images = {f"addon:{name}": build(name, base, out) for name in sys.argv[3:]}
    (out / LISTING).write_text(json.dumps(images))
