"""The set-up where conda-forge has no packages, and the notice of missing arm64 emulation."""

import hashlib
import json
import platform
import subprocess

import pytest

from support.build import mirror
from tools.console import SetupError
from tools.docker import emulation
from tools.programs import vendors

PROGRAM = b"#!/bin/sh\necho it runs\n"
HANDLER = "enabled\ninterpreter /usr/bin/qemu\nflags: POF\noffset 0\nmagic 7f454c460201010000000000000000000200b700\n"


@pytest.fixture(params=["Linux-aarch64", "Darwin-arm64", "Darwin-x86_64"])
def site(request, tmp_path, monkeypatch):
    """The makers' downloads, in each of the three forms that the real pins have."""
    system, machine = request.param.split("-")
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "cache"))
    pins = json.loads(vendors.PINS.read_text())
    content = mirror.Content()
    with mirror.serving(content) as url:
        for tool, pin in pins[request.param].items():
            assert system.lower() in pin["url"]
            name, body = pin["url"].rpartition("/")[2], PROGRAM
            if "programs" in pin:
                (tmp_path / pin["programs"]).mkdir(parents=True)
                (tmp_path / pin["programs"] / tool).write_bytes(PROGRAM)
                (tmp_path / pin["programs"] / tool).chmod(0o755)
                body = subprocess.check_output(["tar", "-cz", "-C", tmp_path, pin["programs"]])
            checksum = hashlib.sha256(body).hexdigest()
            listing = f"{'0' * 64}  other.tar.gz\n{checksum}  {name}\n" if "programs" in pin else checksum
            content.files |= {f"/{name}": body, f"/{tool}.sums": listing.encode()}
            pin["url"] = f"{url}/{name}"
            pin |= {"sha256": checksum} if "sha256" in pin else {"checksums": f"{url}/{tool}.sums"}
        monkeypatch.setattr(vendors, "PINS", tmp_path / "pins.json")
        vendors.PINS.write_text(json.dumps(pins))
        yield content


@pytest.mark.parametrize("tool", ["pulumi", "kubectl", "go"])
def test_a_tool_is_fetched_once_and_runs(site, tool):
    assert subprocess.check_output([vendors.install(tool) / tool]) == b"it runs\n"
    site.requests.clear()
    vendors.install(tool)
    assert site.requests == []


@pytest.mark.parametrize(
    ("path", "words"), [("/kubectl", "should have the checksum"), ("/kubectl.sums", "has no checksum for kubectl")]
)
def test_a_download_that_cannot_be_verified_is_not_installed(site, tmp_path, path, words):
    site.files[path] = b"other"
    with pytest.raises(SetupError, match=f"{words}.*\n.*your own kubectl"):
        vendors.install("kubectl")
    assert not list(tmp_path.glob("cache/tools/kubectl*"))


def test_a_tool_with_no_pin_is_asked_for(site):
    with pytest.raises(SetupError, match=f"No openssh is pinned for {platform.system()}-"):
        vendors.install("openssh")


@pytest.mark.parametrize(
    ("machine", "handler", "lines"),
    [
        ("x86_64", HANDLER, 0),
        ("x86_64", HANDLER.replace("POF", "PO"), 1),
        ("x86_64", HANDLER.replace("enabled", "disabled"), 1),
        ("x86_64", HANDLER.replace("b700", "2800"), 1),
        ("aarch64", "", 0),
    ],
)
def test_missing_emulation_is_one_line(tmp_path, monkeypatch, capsys, machine, handler, lines):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(emulation, "HANDLERS", tmp_path)
    (tmp_path / "any-name").write_text(handler)
    emulation.notice()
    assert len(capsys.readouterr().err.splitlines()) == lines
