"""Installs `image.packages` into the system that it runs in: packages.py "PACKAGE ..." """

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

# Without Pattern-Only, apt takes an unknown name with a dot in it for a regular expression.
_INSTALL = ("apt-get", "install", "-qq", "--no-install-recommends", "--no-remove", "-oAPT::Cmd::Pattern-Only=true")
_SERVICES = ("etc/init.d/*", "etc/runlevels/*/*", "etc/rc?.d")
# A release holds no secret and nothing about one device.
_IDENTITY: tuple[str, ...] = ("etc/ssh/ssh_host_*", "etc/dropbear/*_host_key*", "etc/ssl/private/*", "etc/machine-id")
_IDENTITY += ("etc/iscsi/initiatorname.iscsi",)


def fail(cause: str, fix: str) -> NoReturn:
    sys.exit(f"error: image.packages: {cause}; {fix}")


def attempt(*command: str) -> tuple[bool, str]:
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C"}
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    return result.returncode == 0, result.stdout.decode(errors="replace")


def install(packages: list[str]) -> None:
    policy = Path("/usr/sbin/policy-rc.d")
    with tempfile.TemporaryDirectory() as stubs:
        # No service may start or be registered; the scripts that theirs depend on are gone.
        for script, status in ((policy, 101), (Path(stubs, "update-rc.d"), 0)):
            script.write_text(f"#!/bin/sh\nexit {status}\n")
            script.chmod(0o755)
        succeeded, said = attempt(*_INSTALL, f"-oDPkg::Path={stubs}:/usr/sbin:/usr/bin", "--", *packages)
    policy.unlink()
    if not succeeded:
        print(said, flush=True)
        fail("the installation failed, as told above", "remove the package at fault")


def main(packages: list[str]) -> None:
    subprocess.run(["apt-get", "update", "-qq", "--error-on=any"], check=True)
    install(packages)
    if shutil.which("systemctl"):
        fail("one of them brings systemctl, so kubeadm would take the node for one that systemd runs", "remove it")
    subprocess.run(["apt-get", "clean"], check=True)
    litter = [path for pattern in (*_SERVICES, *_IDENTITY, "var/lib/apt/lists/*") for path in Path("/").glob(pattern)]
    subprocess.run(["rm", "-rf", *litter], check=True)


if __name__ == "__main__":
    if wanted := sys.argv[1].split():
        main(wanted)
