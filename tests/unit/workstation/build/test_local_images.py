"""BuildKit may ask a registry for an image that the engine holds, so no registry may be able to answer for ours."""

import re

import pytest

from monok8s.model.versions import Version
from monok8s_pulumi.build import builder, nodecontrol, recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.lab import qemu
from monok8s_pulumi.workstation import boards, sources

# The arguments of a Dockerfile that it builds on, unless they name one of its stages.
BASES = re.compile(r"(?m)^FROM \$\{(\w+)\} ")


def stages_of(dockerfile):
    return {"scratch", *re.findall(r"(?m)^FROM .* AS (\S+)$", (sources.ROOT / dockerfile).read_text())}


def names_in(build):
    bases = BASES.findall((sources.ROOT / build.dockerfile).read_text())
    given = {value for name, value in build.arguments.items() if name in bases}
    return {build.tag} | given - stages_of(build.dockerfile)


def registry_of(name):
    """As Docker reads a name."""
    first, slash, _ = name.partition("/")
    return first if slash and (first == "localhost" or "." in first or ":" in first) else "docker.io"


@pytest.mark.parametrize("board", ["lab", "mono-gateway", "qemu"])
def test_every_image_that_a_build_makes_or_starts_from(board, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/motd").write_text("hello\n")
    image = ImageConfig(flavor="alpine", source="upstream", overlay=str(tmp_path), preload=("example.com/app:1",))
    folder = boards.find(board)
    builds = [recipe.Recipe.of(Version(1, 34, 3), image, [board]).root(board), qemu.build()]
    builds += [recipe.part(target, folder) for target in ("initramfs", "node-control", "medium", "lab")]
    builds += [nodecontrol.files_of("arm64"), *builds[0].needs]

    names = {builder._BOOTSTRAPPED}.union(*map(names_in, builds))

    assert len(names) >= 15
    assert [name for name in sorted(names) if not registry_of(name).endswith(".invalid")] == []


@pytest.mark.parametrize("file", [file for file in sources.files(sources.ROOT) if file.endswith("/Dockerfile")])
def test_a_dockerfile_itself_names_only_its_stages(file):
    """Docker Hub would be asked for a misspelt one."""
    text = re.sub(r"(?m)^#.*", "", (sources.ROOT / file).read_text())
    named = {*re.findall(r"(?m)^FROM (\S+)", text), *re.findall(r"\bfrom=([^\s,]+)", text)}
    defaults = dict(re.findall(r"(?m)^ARG (\w+)=(\S+)", text))
    named |= {defaults[name] for name in BASES.findall(text) if name in defaults}

    assert {name for name in named if "$" not in name} <= stages_of(file)
