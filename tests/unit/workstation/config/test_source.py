"""`image.source` and `image.mirror`, and the versions that go with them."""

import platform

import pytest

from monok8s_pulumi.config import parse_config
from unit.workstation.config.test_parse import raw, refusal

MONO = {"board": "mono-gateway", "address": "10.0.0.10/24"}
ONE_ARM = {"devices.cp1": MONO | {"role": "control-plane"}, "devices.w1.board": "qemu"}
ALL_ARM = ONE_ARM | {"devices.w1.board": "qemu-arm64"}
UPSTREAM = {"image.source": "upstream"}


@pytest.mark.parametrize("stack", [UPSTREAM, ALL_ARM, ONE_ARM | UPSTREAM])
@pytest.mark.parametrize("version", ["1.32.0", "1.33.11", "1.35.3", "1.36.0", "1.37.9"])
def test_upstream_takes_any_patch(stack, version):
    assert parse_config(raw(stack | {"version": version})).version.bare == version


@pytest.mark.parametrize("stack", [{}, ONE_ARM, {"image.source": "packages"}, ONE_ARM | {"image.source": "packages"}])
@pytest.mark.parametrize("version", ["1.35.0", "1.36.99", "1.37.3"])
def test_any_patch_of_a_compiled_minor_is_taken(stack, version):
    assert parse_config(raw(stack | {"version": version})).version.bare == version


@pytest.mark.parametrize(
    ("stack", "words"),
    [
        (UPSTREAM | {"version": "1.31.9"}, "version: 1.31.9 is not supported; use a released version of 1.32 to 1.37"),
        (ALL_ARM | {"version": "1.38.0"}, "version: 1.38.0 is not supported"),
        (ONE_ARM | {"version": "1.34.4"}, "or set image.source to upstream"),
        (ONE_ARM | {"image.source": "packages"}, "image.source: `packages` has no Kubernetes 1.33.4 for arm64, which"),
        ({"image.mirror": "mirror.example.com"}, "image.mirror: is not an http or https URL"),
        ({"image.mirror": "ftp://example.com"}, "is not an http"),
        ({"image.mirror": "https://example.com:port"}, "is not an http"),
        ({"image.mirror": "https://example.com/a b"}, "is not an http"),
        ({"image.mirror": "https://example.com/?key=hunter2"}, "with no query"),
        ({"image.mirror": "https://me:hunter2@example.com"}, "has credentials"),
    ],
)
def test_a_mistake_has_its_cause_and_fix(stack, words):
    (mistake,) = refusal(raw(stack)).mistakes
    assert words in str(mistake)
    assert "hunter2" not in str(mistake)


def test_a_mirror_has_one_spelling():
    image = parse_config(raw({"image.mirror": " HTTPS://Example.com:8443/K8s/ "})).image
    assert image.mirror == "https://example.com:8443/K8s"


def test_the_lab_on_an_arm64_workstation_is_upstream(monkeypatch, fresh_boards):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert parse_config(raw({"version": "1.35.0"})).version.minor == 35
    assert "which lab needs" in str(refusal(raw({"image.source": "packages"})))
