"""monok8s installed from its wheel and from a git URL. Its dependencies are the checkout's, so nothing is fetched."""

import sys
import sysconfig
from pathlib import Path

import pytest

from support.build import packaging


def install(venv, requirement):
    packaging.call(sys.executable, "-m", "venv", "--without-pip", venv)
    (site,) = venv.glob("lib/*/site-packages")
    # Python reads no .pth file in a folder that one names, so the checkout itself stays out of reach.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache", f"--python={venv}")
    packaging.call(packaging.UV, "pip", "install", *options, requirement, umask=0o077 if "git+" in requirement else -1)
    return venv


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return packaging.wheel(tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory, wheel) -> dict[str, Path]:
    folder = tmp_path_factory.mktemp("installed")
    return {
        "wheel": install(folder / "from a wheel", str(wheel)),
        "git": install(folder / "git/venv", packaging.git_url(folder / "repository")),
    }
