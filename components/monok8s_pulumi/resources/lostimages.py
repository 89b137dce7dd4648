"""Rebuilds the local images that a build starts from, if the Docker engine has lost them.

Pulumi never looks at the engine. After a prune, or on another workstation, it takes the builder's step and the earlier
builds as done, and the build that is still due would fail at every try.
"""

import asyncio
import json
import threading
from collections.abc import Mapping, Sequence

import pulumi
from pulumi_command import local

from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s_pulumi.build import builder, bundles, docker
from monok8s_pulumi.build.recipe import Build
from monok8s_pulumi.resources import outputs
from monok8s_pulumi.steps import prepare
from monok8s_pulumi.steps.requests import BuilderRequest

_ONE_AT_A_TIME = threading.Lock()


def _missing(build: Build) -> list[str]:
    named = (value for value in build.arguments.values() if value.startswith(f"{docker.LOCAL}/"))
    return [image for image in named if not docker.inspect("image", image)]


def _is_done(stack: str, name: str, tag: str, arguments: Mapping[str, str]) -> bool:
    """Whether the state records this exact build, so that Pulumi will skip it. False if the state cannot be read."""
    try:
        state = json.loads(run("pulumi", "stack", "export", "--non-interactive", f"--stack={stack}"))
    except (Failure, ValueError):
        return False
    recorded = (
        resource.get("inputs", {})
        for resource in state.get("deployment", {}).get("resources") or []
        if resource["urn"].endswith(f"docker:index/image:Image::{name}")
    )
    return any(
        (inputs.get("imageName"), inputs.get("build", {}).get("args")) == (tag, arguments) for inputs in recorded
    )


def restored(
    name: str,
    build: Build,
    arguments: Mapping[str, str],
    request: BuilderRequest,
    step: local.Command,
    after: Sequence[pulumi.CustomResource],
) -> pulumi.Input[str]:
    """The tag for the `docker.Image` called `name`. It resolves once every image that the build needs exists."""
    if pulumi.runtime.is_dry_run():
        return build.tag
    stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"

    def restore() -> None:
        with _ONE_AT_A_TIME:
            # A run that builds nothing must not wait for a kernel.
            if (missing := _missing(build)) and not _is_done(stack, name, build.tag, arguments):
                pulumi.log.info(f"The Docker engine lacks {', '.join(missing)}. Making that again.")
                prepare.make_builder(request)
                for needed in build.needs:
                    bundles.ensure_image(needed)

    async def tag(builder_image: str) -> str:
        # Under Pulumi's mocks the step has built no image.
        if builder_image == builder.IMAGE:
            with outputs.as_run_error(name):
                await asyncio.to_thread(restore)
        return build.tag

    return outputs.call(tag, step.stdout, wait_for=[resource.id for resource in after])
