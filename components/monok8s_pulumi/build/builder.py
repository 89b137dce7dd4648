"""The image that every build starts from: Debian, and the workstation's CA certificates for its downloads."""

import hashlib
import logging
import os
import shutil
import ssl
import tempfile
from pathlib import Path
from typing import Any

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.base.process import run, run_logged
from monok8s_pulumi.build import aptproxy, docker
from monok8s_pulumi.workstation import boards, cache

log = logging.getLogger(__name__)
IMAGE = f"{docker.LOCAL}/builder:trixie"
_BOOTSTRAPPED = f"{docker.LOCAL}/debian:trixie"
_OFFICIAL = "debian:trixie-slim@sha256:a29215f6a35e51e22adffa17f89e9d2ef06214e64a2bad10d765c46aea49f11f"
_LABEL = "io.monok8s.certificates"
_CA_FILES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")


def _certificates() -> bytes:
    for name in (ssl.get_default_verify_paths().cafile, *_CA_FILES):
        if name and Path(name).is_file():
            return Path(name).read_bytes()
    raise Failure("this machine has no bundle of CA certificates; install one, or name it in SSL_CERT_FILE")


def _native(name: str) -> dict[str, Any] | None:
    """Inspects the image, and ignores one of another architecture, which would run compilers under emulation."""
    found = docker.inspect("image", name)
    return found if found and found["Architecture"] == boards.workstation_architecture() else None


def _platform() -> str:
    return f"--platform=linux/{boards.workstation_architecture()}"


def _debian() -> str:
    """The base image. Root on Debian bootstraps it with no container registry; others pull Debian's own image."""
    if _native(_BOOTSTRAPPED):
        return _BOOTSTRAPPED
    if os.geteuid() or not Path("/usr/share/keyrings/debian-archive-keyring.gpg").exists():
        return _OFFICIAL
    # mmdebstrap's own option for a proxy would leave it in the image.
    env = ("env", *aptproxy.assignments())
    if not shutil.which("mmdebstrap"):
        log.info("installing mmdebstrap")
        run(*env, "apt-get", "update", "-qq", timeout=600)
        packages = ("mmdebstrap", "debian-archive-keyring")
        install = ("apt-get", "install", "-qq", "-oDPkg::Lock::Timeout=300", "--no-install-recommends")
        run(*env, *install, *packages, timeout=900)
    log.info("bootstrapping Debian trixie")
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "debian.tar")
        bootstrap = ("mmdebstrap", "--variant=apt", "--skip=chroot/mount", "trixie", archive)
        run_logged(*env, *bootstrap, timeout=1800, shown="^E:")
        docker.call("import", archive, _BOOTSTRAPPED)
    return _BOOTSTRAPPED


def ensure() -> None:
    """Builds the image, unless it exists with the workstation's current CA certificates."""
    certificates = _certificates()
    checksum = hashlib.sha256(certificates).hexdigest()
    with files.locked(cache.lock("builder")), tempfile.TemporaryDirectory() as context:
        if docker.label(_native(IMAGE), _LABEL) == checksum:
            return
        Path(context, "ca.pem").write_bytes(certificates)
        Path(context, "Dockerfile").write_text(f"FROM {_debian()}\nCOPY ca.pem /etc/workstation-ca.pem\n")
        docker.build(f"--tag={IMAGE}", f"--label={_LABEL}={checksum}", _platform(), context)


def run_program(program: Path, *arguments: str) -> str:
    """Runs a program in a container and returns its output. It is copied in, as the engine may not see our files."""
    ensure()
    confined = ("--cap-drop=ALL", "--user=65534", "--security-opt=no-new-privileges", _platform())
    with docker.container(*confined, IMAGE, "/program", *arguments) as container:
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copyfile(program, Path(scratch, "program"))
            copy.chmod(0o755)
            docker.call("cp", copy, f"{container}:/program")
        return docker.call("start", "--attach", container)
