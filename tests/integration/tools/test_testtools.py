import os
import shutil
import subprocess
import sys

import pytest

from tools import __main__ as commands
from tools import files, places
from tools.programs import debian
from tools.testing import testtools

PROBE = """
import pytest

@pytest.mark.skipif(True, reason="needs sfdisk")
def test_marked(): ...

def test_inside():
    pytest.skip("needs sshd")

def test_of_another_processor():
    pytest.skip("packages are for amd64")
"""


@pytest.mark.parametrize(("ci", "summary"), [("true", "1 failed, 1 skipped, 2 errors"), ("", "4 skipped")])
def test_a_missing_tool_is_a_failure_only_in_ci(tmp_path, ci, summary):
    shutil.copy(places.ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_probe.py").write_text(PROBE)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.skip('needs dtc', allow_module_level=True)\n")
    env = {"PATH": os.defpath, "PYTHONPATH": f"{places.ROOT}:{places.ROOT}/tests", "CI": ci}
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.stdout.splitlines()[-1].startswith(f"{summary} in "), result.stdout


def test_ci_installs_nothing_and_each_test_target_fetches_the_tools():
    assert "apt" not in (places.ROOT / ".ci/run").read_text()
    assert {needs for needs, steps in commands.NEEDS.items() if testtools.ensure not in steps} == {"release"}
    assert testtools.ensure not in commands.UP


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """The real apt, with a directory as its only source. Its package `probe` needs `probe-data`."""
    if not debian.is_host():
        pytest.skip("this machine has no apt")
    index = ""
    for name, depends in (("probe", "Depends: probe-data\n"), ("probe-data", "")):
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n{depends}"
        files.write(tmp_path / name / "DEBIAN/control", control)
        files.write(tmp_path / name / "DEBIAN/postinst", f"#!/bin/sh\ntouch {tmp_path}/installed\n", 0o755)
        files.write(tmp_path / name / "usr/sbin" / name, f"#!/bin/sh\necho I am {name}\n", 0o755)
        subprocess.run(["dpkg-deb", "--build", "-Znone", tmp_path / name], check=True, capture_output=True)
        checksum = subprocess.check_output(["sha256sum", tmp_path / f"{name}.deb"], text=True).split()[0]
        size = (tmp_path / f"{name}.deb").stat().st_size
        index += f"{control}Filename: ./{name}.deb\nSize: {size}\nSHA256: {checksum}\n\n"
    (tmp_path / "Packages").write_text(index)
    (tmp_path / "sources.list").write_text(f"deb [trusted=yes] copy:{tmp_path} ./\n")
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::SourceList "{tmp_path}/sources.list"; Dir::Etc::SourceParts "/dev/null";\n'
        f'APT::Update::Post-Invoke {{ "touch {tmp_path}/hooked"; }};\n'
    )
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "a cache"))
    monkeypatch.setattr(testtools, "PACKAGES", {"probe": "probe", "sh": "no-such-package"})
    monkeypatch.setattr(testtools.vendors, "install", lambda tool: tmp_path)
    return tmp_path


def test_a_missing_program_is_unpacked_once_with_what_it_needs_and_nothing_is_installed(repository):
    testtools.ensure()
    (repository / "probe.deb").unlink()
    testtools.ensure()
    assert subprocess.check_output(["probe"], env={"PATH": testtools.search_path()}) == b"I am probe\n"
    assert list(places.cache().glob("tools/debian-*/usr/sbin/probe-data"))
    assert not (repository / "installed").exists()
    assert not (repository / "hooked").exists()


def test_a_failed_download_names_the_packages_and_is_tried_again(repository):
    archive = (repository / "probe.deb").rename(repository / "away")
    with pytest.raises(commands.SetupError, match="install these yourself: probe"):
        testtools.ensure()
    archive.rename(repository / "probe.deb")
    testtools.ensure()
    assert shutil.which("probe", path=testtools.search_path())
