"""Finds or starts a Docker engine and a client with BuildKit, and rejects installations that cannot build."""

import os
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tools import files, places, process
from tools.console import SetupError, say
from tools.programs import debian

START_SECONDS = 90
# With these the engine leaves the host's firewall and routing alone.
NETWORK_FLAGS = ("--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false")
OLDEST_WITH_CONTAINERD_STORE = (28, 3)
_INSTALL = "install Docker's own packages, or your distribution's (on Ubuntu: docker.io and docker-buildx)"


def _require_supported(client: Path) -> None:
    info = process.ask_json([client, "info", "--format={{json .}}"])
    # Each program of a snap is a link to `snap`.
    if client.resolve().name == "snap" or str(info.get("DockerRootDir")).startswith("/var/snap/"):
        raise SetupError(
            "Docker is installed as a snap, which cannot see /tmp or the cache, where builds keep their files.",
            f"Remove it with `sudo snap remove docker`, which deletes its images and volumes; then {_INSTALL}.",
        )
    if "name=rootless" in (info.get("SecurityOptions") or ()):
        raise SetupError(
            "The Docker engine is rootless, so it cannot make the device files and mounts of a build or of the lab.",
            "Use one that runs as root: unset DOCKER_HOST and DOCKER_CONTEXT, and run: docker context use default",
        )
    version = str(info.get("ServerVersion"))
    is_old = () < tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_WITH_CONTAINERD_STORE
    if is_old and ["driver-type", "io.containerd.snapshotter.v1"] in (info.get("DriverStatus") or ()):
        oldest = ".".join(map(str, OLDEST_WITH_CONTAINERD_STORE))
        raise SetupError(
            f"Docker {version} keeps its images in containerd's store, with which builds fail before {oldest}.",
            'Upgrade Docker; or set "features": {"containerd-snapshotter": false} in /etc/docker/daemon.json, '
            "and restart it.",
        )


def _system_path() -> str:
    return os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])


def _answers(*options: str) -> bool:
    return process.ask(["docker", *options, "version"]) is not None


def _names_running(pid_file: Path, program: str) -> bool:
    pid = pid_file.read_text().strip() if pid_file.exists() else ""
    return pid.isdigit() and process.is_running(int(pid), program)


@dataclass(frozen=True)
class OwnEngine:
    data: Path
    runtime: Path

    @classmethod
    def named(cls) -> "OwnEngine":
        name = os.environ.get("MONOK8S_ENGINE_NAME") or "monok8s-docker"
        return cls(Path("/var/lib", name), Path("/run", name))

    @property
    def host(self) -> str:
        return f"unix://{self.runtime}/docker.sock"

    def is_preferred(self) -> bool:
        """Whether to use this engine. Once it exists it holds the images and the lab, so it wins over any other."""
        return os.geteuid() == 0 and self.data.exists() and not os.environ.get("DOCKER_CONTEXT")

    def start(self) -> None:
        with files.locked(self.runtime, "engine"):
            if _answers("--host", self.host):
                return
            pid_file, log = self.runtime / "docker.pid", self.runtime / "dockerd.log"
            log.touch()
            daemon = None if _names_running(pid_file, "dockerd") else self._spawn(pid_file, log)
            deadline = time.monotonic() + START_SECONDS
            while not _answers("--host", self.host):
                if (daemon and daemon.poll() is not None) or time.monotonic() > deadline:
                    raise SetupError(
                        f"The Docker engine did not start:\n{process.last_lines(log, 8)}",
                        f"See {log}, or start another engine and name it in DOCKER_HOST.",
                    )
                time.sleep(0.2)

    def _spawn(self, pid_file: Path, log: Path) -> subprocess.Popen[bytes]:
        say(f"Starting a Docker engine at {self.host}")
        # dockerd mistakes any process with the recorded id for a running daemon.
        pid_file.unlink(missing_ok=True)
        containerd = self.runtime / "exec/containerd/containerd.pid"
        if not _names_running(containerd, "containerd"):
            containerd.unlink(missing_ok=True)
        directories = [f"--data-root={self.data}", f"--exec-root={self.runtime}/exec", f"--pidfile={pid_file}"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("PULUMI_")}
        # If the last engine crashed, only its log says why.
        log.replace(log.with_suffix(".previous.log"))
        with log.open("w") as output:
            return subprocess.Popen(
                ["dockerd", *directories, f"--host={self.host}", *NETWORK_FLAGS],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env={**env, "PATH": _system_path()},
                start_new_session=True,
            )


def _has_buildkit(client: Path) -> bool:
    """BuildKit is built into clients before version 23. Later ones need the buildx plugin."""
    major = re.match(r"Docker version (\d+)", process.ask([client, "--version"]) or "")
    return bool(major and int(major[1]) < 23) or process.ask([client, "buildx", "version"]) is not None


def _choose_client() -> Path:
    clients = process.users_programs("docker")
    capable = next(filter(_has_buildkit, clients), None)
    if capable is None:
        raise SetupError(
            "No `docker` on the PATH can build with BuildKit.",
            "Install Docker's client and its buildx plugin (the package docker-buildx or docker-buildx-plugin).",
        )
    if capable == clients[0]:
        (places.programs() / "docker").unlink(missing_ok=True)
    else:
        files.link(places.programs() / "docker", capable)
    return capable


def ensure(*, any_kind: bool = False) -> None:
    """Makes sure that an engine answers. With `any_kind`, one that cannot build is accepted too."""
    own, host = OwnEngine.named(), os.environ.get("DOCKER_HOST")
    if _answers():
        client = _choose_client()
        if not any_kind:
            _require_supported(client)
        return
    if chosen := (host != own.host and host) or os.environ.get("DOCKER_CONTEXT"):
        fix = "Start it; or unset DOCKER_HOST and DOCKER_CONTEXT, and run: docker context use default"
        raise SetupError(f"No Docker engine answers at {chosen}.", fix)
    installed = shutil.which("dockerd", path=_system_path())
    if os.geteuid() != 0 or not (installed or debian.is_host()):
        raise SetupError(
            "No Docker engine answers this user.",
            "Install Docker with buildx, start it, and join the group `docker`; then `docker version` should pass.",
        )
    if not installed:
        debian.install_docker()
    _choose_client()
    own.start()
