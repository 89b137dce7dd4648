"""Builds and pushes the node-control image, with one name for every architecture."""

import json
import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import get_args

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure
from monok8s.model.board import Architecture
from monok8s_pulumi.build import bundles, docker, emulation
from monok8s_pulumi.build.debian import pins, resolving
from monok8s_pulumi.build.recipe import Build, for_architecture
from monok8s_pulumi.build.releaseinputs import Source
from monok8s_pulumi.workstation import boards, cache

log = logging.getLogger(__name__)
ARCHITECTURES: tuple[Architecture, ...] = get_args(Architecture)
LOCAL = "localhost/monok8s"
_PUSH_TIME = 3600
_REFUSALS = ("unauthorized", "denied", "no basic auth credentials", "authentication required")


def _digest(architectures: Sequence[Architecture]) -> str:
    return pins.tag_digest(Source.read().common, [*pins.TOOLS, *map(resolving.system, architectures)])


def name(repository: str, tag: str = "") -> str:
    """The image's full name. The default tag is a digest of its inputs, so no node reuses an old image."""
    return f"{repository}/node-control:{tag or _digest(ARCHITECTURES)}"


def files_of(architecture: Architecture) -> Build:
    tag = f"{docker.LOCAL}/node-control:{_digest([architecture])}-{architecture}-files"
    return for_architecture(Source.read(), "node-control", tag, architecture)


def _with_platform(source: str, architecture: Architecture, tag: str) -> None:
    """Copies the image under its true architecture. A cross-built image is marked with the workstation's."""
    settings = (docker.inspect("image", source) or {})["Config"]
    lines = [
        f"FROM --platform=linux/{boards.workstation_architecture()} {source} AS files",
        "FROM scratch",
        "COPY --from=files / /",
        *(f"ENV {variable}" for variable in settings["Env"]),
        f"ENTRYPOINT {json.dumps(settings['Entrypoint'])}",
    ]
    # An attestation would make the image a list, and a list cannot go into another.
    os.environ["BUILDX_NO_DEFAULT_ATTESTATIONS"] = "1"
    with tempfile.TemporaryDirectory() as context:
        Path(context, "Dockerfile").write_text("\n".join(lines))
        docker.build(f"--platform=linux/{architecture}", f"--tag={tag}", context)


def build(image: str, architectures: Sequence[Architecture] = ARCHITECTURES) -> list[str]:
    """Returns the local images, each named after `image` and its architecture."""
    for architecture in architectures:
        if not docker.inspect("image", files_of(architecture).tag):
            emulation.require(architecture)
    for architecture in architectures:
        bundles.ensure_image(source := files_of(architecture))
        _with_platform(source.tag, architecture, f"{image}-{architecture}")
    return [f"{image}-{architecture}" for architecture in architectures]


def _is_insecure(registry: str) -> bool:
    """Whether the engine reaches the registry without TLS. `docker manifest` does not ask the engine."""
    settings = json.loads(docker.call("info", "--format={{json .RegistryConfig}}"))
    if registry in settings["IndexConfigs"]:
        return not settings["IndexConfigs"][registry]["Secure"]
    host = registry.partition(":")[0]
    with suppress(ValueError):
        return any(ip_address(host) in ip_network(cidr) for cidr in settings["InsecureRegistryCIDRs"])
    return host == "localhost"


def _send(image: str, parts: list[str], registry: str) -> str:
    for part in parts:
        log.info("pushing %s", part)
        docker.call("push", "--quiet", part, timeout=_PUSH_TIME)
    insecure = ["--insecure"] if _is_insecure(registry) else []
    with files.locked(cache.lock("manifest-list")):
        # An interrupted push leaves its list in the client's directory.
        with suppress(CommandFailure):
            docker.call("manifest", "rm", image)
        docker.call("manifest", "create", *insecure, image, *parts)
        return docker.call("manifest", "push", "--purge", *insecure, image).split()[-1]


def push(image: str, architectures: Sequence[Architecture] = ARCHITECTURES) -> str:
    """Builds and pushes with Docker's existing login. Returns the image's name and digest."""
    parts, registry = build(image, architectures), image.partition("/")[0]
    try:
        return f"{image}@{_send(image, parts, registry)}"
    except CommandFailure as failure:
        refused = any(words in failure.output.lower() for words in _REFUSALS)
        fix = f"run `docker login {registry}` as someone who may push there" if refused else "check the repository"
        raise Failure(f"{image} cannot be pushed ({failure.output}); {fix}") from None
