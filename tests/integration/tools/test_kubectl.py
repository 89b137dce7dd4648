"""The kubectl that a stack gets."""

import re

import pytest

from monok8s.model import minors
from tools import files, places
from tools.programs import conda, golang, kubectl, vendors

PREBUILT = int(re.findall(r"kubernetes-client-1\.(\d+)", (places.ROOT / "tools/conda-pins.json").read_text())[0])


@pytest.fixture
def chosen(tmp_path, monkeypatch):
    """Returns the minor version of the kubectl on the PATH."""
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path))
    files.write(tmp_path / "prebuilt/kubectl", str(PREBUILT))
    monkeypatch.setattr(conda, "pins", lambda _: True)
    monkeypatch.setattr(vendors, "install", lambda _: tmp_path / "prebuilt")

    def build(_, binary, variables, *__):
        files.write(binary, variables["k8s.io/component-base/version.gitMinor"])

    def ensure(version, **options):
        kubectl.ensure(version, **options)
        return int((places.programs() / "kubectl").read_text())

    monkeypatch.setattr(golang, "build", build)
    return ensure


def test_it_stays_within_one_minor_of_every_version(chosen):
    for minor in (*minors.ALL, *reversed(minors.ALL)):
        assert abs(chosen(str(minor.patch)) - minor.patch.minor) <= 1, minor.patch


@pytest.mark.parametrize("version", ["", "None", "1.4", "latest"])
def test_a_mistaken_version_compiles_nothing(chosen, version):
    assert chosen(version) == PREBUILT


def test_an_offline_workstation_keeps_the_one_that_it_has_and_says_so(chosen, capsys):
    chosen("1.34.3", offline=True)
    assert chosen("1.35.12", offline=True) == PREBUILT
    assert "kubectl is too old for 1.35.12" in capsys.readouterr().err
    (places.programs() / "kubectl").unlink()
    assert chosen("1.35.12", offline=True) == 36
