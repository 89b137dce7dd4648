"""`docker.Image` on a real engine. The images start from `scratch`, so nothing is pulled."""

import secrets
import subprocess

import pytest

from integration.plugins.harness import Project
from tools import files

DOCKERFILE = """\
FROM scratch AS wanted
ARG GREETING
LABEL greeting=$GREETING
COPY . /source
FROM scratch AS broken
COPY missing-file /
"""


def inspect(image, template):
    return subprocess.check_output(["docker", "image", "inspect", f"--format={template}", image], text=True).strip()


@pytest.fixture
def project(tmp_path):
    files.write(tmp_path / "context/build/Dockerfile", DOCKERFILE)
    files.write(tmp_path / "context/.dockerignore", "ignored\n")
    files.write(tmp_path / "context/kept", secrets.token_hex())
    return Project(tmp_path)


@pytest.fixture
def name():
    name = f"monok8s-plugin-test:{secrets.token_hex(4)}"
    yield name
    subprocess.run(["docker", "image", "rm", name], capture_output=True)


def image(name, target="wanted"):
    build = {
        "context": "context",
        "dockerfile": "context/build/Dockerfile",
        "target": target,
        "args": {"GREETING": "hello there"},
        "platform": "linux/amd64",
        "network": "host",
        "builder_version": "BuilderBuildKit",
    }
    return {"image": {"type": "image", "image_name": name, "skip_push": True, "build": build}}


def test_an_image_is_built_again_only_when_its_context_changes(project, name):
    built = project.run("up", image(name))
    first = inspect(name, "{{.Id}}")
    assert (built.outputs("image")["repoDigest"], built.outputs("image")["imageName"]) == (first, name)
    assert inspect(name, "{{.Config.Labels.greeting}}") == "hello there"
    assert not built.progress.get("image"), "a quick build has nothing to say"

    subprocess.run(["docker", "image", "rm", name], check=True)
    (project.folder / "context/ignored").write_text("new")
    assert project.run("up --refresh").steps["image"] == ["refresh", "same"], "a lost image goes unnoticed"

    (project.folder / "context/kept").write_text("new")
    preview = project.run("preview")
    assert (preview.steps["image"], preview.known) == (["update"], set())
    second = project.run("up").outputs("image")["repoDigest"]
    assert second != first

    project.run("destroy")
    assert inspect(name, "{{.Id}}") == second


def test_a_failed_build_shows_its_log_and_records_nothing(project, name):
    run = project.run("up", image(name, target="broken"), ok=False)
    assert "missing-file" in run.text.partition("Diagnostics:")[2]
    assert "image" not in run.state
