"""`docker.Image`, built by the `docker` client on the PATH and never pushed."""

import os
import platform
import posixpath
from collections import deque
from pathlib import Path

from monok8s_pulumi.build import docker
from tools.offline_plugins import build_context, children, server, values
from tools.offline_plugins.server import Log
from tools.offline_plugins.values import UNKNOWN, Properties, ProviderError

INPUTS = ("imageName", "skipPush", "build", "buildOnPreview")
BUILD_INPUTS = ("context", "dockerfile", "target", "args", "platform", "network", "builderVersion", "contextDigest")
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
REPORTED_LINES = 40


def _docker(*arguments: str, failure: str, log: Log = lambda _: None) -> str:
    stdout: list[str] = []
    latest: deque[str] = deque(maxlen=REPORTED_LINES)
    with docker.following(log) as follow:

        def on_stderr(line: str) -> None:
            latest.append(line)
            follow(line)

        env = {"DOCKER_BUILDKIT": "1"}
        status = children.run(["docker", *arguments], env=env, on_stdout=stdout.append, on_stderr=on_stderr)
    if status:
        raise ProviderError(f"{failure}:\n{''.join(latest)}")
    return "".join(stdout).strip()


def _with_defaults(build: Properties) -> Properties:
    context = build.get("context", ".")
    defaults = {
        "context": context,
        "dockerfile": UNKNOWN if context == UNKNOWN else posixpath.normpath(f"{context}/Dockerfile"),
        "platform": f"linux/{ARCHITECTURES.get(platform.machine(), platform.machine())}",
    }
    return defaults | {key: value for key, value in build.items() if value is not None}


def _context_digest(context: str, dockerfile: str) -> str:
    if not Path(dockerfile).is_file():
        raise ProviderError(
            f'could not open dockerfile at relative path "{dockerfile}": it is not relative to `context`'
        )
    try:
        return build_context.digest(Path(context), Path(dockerfile))
    except OSError as error:
        raise ProviderError(f"unable to hash build context: {error}") from None


class Image:
    token = "docker:index/image:Image"
    replaced_by: frozenset[str] = frozenset()

    def configure(self) -> None:
        _docker("version", failure="failed to connect to any docker daemon (`make setup` starts one)")

    def check(self, inputs: Properties) -> Properties:
        # Pulumi's own plugin drops secret marks here too.
        plain: Properties = {"buildOnPreview": False, **values.reveal(inputs)}
        values.require_supported(plain, INPUTS)
        if plain.get("skipPush") is not True:
            raise values.refuse("pushing (set `skip_push=True`)")
        if plain["buildOnPreview"]:
            raise values.refuse("`buildOnPreview`")
        if plain.get("build") == UNKNOWN:
            return plain
        build = _with_defaults(plain.get("build", {}))
        values.require_supported(build, BUILD_INPUTS, "build.")
        if build.get("builderVersion", "BuilderBuildKit") != "BuilderBuildKit":
            raise values.refuse("a builder other than BuildKit")
        if UNKNOWN not in (build["context"], build["dockerfile"]):
            build["contextDigest"] = _context_digest(build["context"], build["dockerfile"])
        return plain | {"build": build}

    def new_id(self, name: str, inputs: Properties) -> str:
        return str(inputs["imageName"])

    def preview(self, inputs: Properties) -> Properties:
        return inputs

    def apply(self, inputs: Properties, state: Properties | None, log: Log) -> Properties:
        name, build = inputs["imageName"], inputs["build"]
        options = [
            f"--tag={name}",
            f"--file={build['dockerfile']}",
            *(f"--{option}={build[option]}" for option in ("platform", "target", "network") if build.get(option)),
            *(f"--build-arg={key}={value}" for key, value in build.get("args", {}).items()),
        ]
        _docker("build", "--progress=plain", *options, build["context"], failure=f"building {name} failed", log=log)
        return {
            "imageName": name,
            "baseImageName": name,
            "repoDigest": _docker("image", "inspect", "--format={{.Id}}", name, failure=f"{name} was not stored"),
            "context": build["context"],
            "dockerfile": os.path.relpath(build["dockerfile"], build["context"]),
            "platform": build["platform"],
            "registryServer": "",
            # Pulumi's own plugin compares new inputs with these.
            "__inputs": values.secret(inputs),
        }

    def delete(self, state: Properties, log: Log) -> None:
        """Does nothing: Pulumi's own plugin also leaves the image in the engine."""


def main() -> None:
    server.serve(Image())
