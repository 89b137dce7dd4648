"""The offline docker plugin with no engine. Builds are tested in tests/e2e/build/test_docker_plugin.py."""

import pytest

from integration.plugins.harness import offline_only
from tools import files
from tools.offline_plugins.docker import Image
from tools.offline_plugins.values import ProviderError

pytestmark = offline_only("docker")
INPUTS = {"imageName": "test:1", "skipPush": True}
RESOURCES = {"image": {"type": "image", "image_name": "test:1", "skip_push": True, "build": {"context": "context"}}}


def with_client(project, script):
    files.write(project.folder / "context/Dockerfile", "FROM scratch\n")
    files.write(project.folder / "bin/docker", f"#!/bin/sh\n{script}\n", 0o755)
    project.env["PATH"] = f"{project.folder}/bin:{project.env['PATH']}"


def test_a_preview_pings_the_engine_and_builds_nothing(project):
    with_client(project, 'echo "$1" >> ran')
    run = project.run("preview", RESOURCES)
    assert (run.steps["image"], run.ran, run.known) == (["create"], ["version"], set())


def test_a_preview_fails_without_an_engine(project):
    with_client(project, "echo no engine here >&2; exit 1")
    text = project.run("preview", RESOURCES, ok=False).text
    assert "failed to connect to any docker daemon" in text
    assert "no engine here" in text


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"skipPush": False}, "does not support pushing"),
        ({"registry": {}}, "does not support `registry`"),
        ({"buildOnPreview": True}, "does not support `buildOnPreview`"),
        ({"build": {"cacheFrom": {}}}, "does not support `build.cacheFrom`"),
        ({"build": {"builderVersion": "BuilderV1"}}, "other than BuildKit"),
        ({"build": {"dockerfile": "missing"}}, 'could not open dockerfile at relative path "missing"'),
    ],
)
def test_bad_and_unsupported_inputs_are_refused(inputs, message):
    with pytest.raises(ProviderError, match=message):
        Image().check(INPUTS | inputs)
