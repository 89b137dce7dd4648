import subprocess
import sys
import zipfile

import pytest

from monok8s.model.versions import Version
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.workstation import sources
from support.build import packaging

ID = """
from monok8s.model.versions import Version
from monok8s_pulumi import config
from monok8s_pulumi.workstation import sources
from monok8s_pulumi.build.recipe import Recipe
print(sources.ROOT)
print(Recipe.of(Version(1, 34, 3), config.ImageConfig(), ["lab"]).id)
"""


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installation_gives_the_checkouts_release_id(installed, source, tmp_path):
    root, found = packaging.call(installed[source] / "bin/python", "-I", "-c", ID, cwd=tmp_path).splitlines()
    assert root.startswith(str(installed[source]))
    assert found == Recipe.of(Version(1, 34, 3), ImageConfig(), ["lab"]).id


def test_it_is_typed_and_claims_no_name_but_its_own(wheel):
    names = contents(wheel).keys()
    assert {"monok8s/py.typed", "monok8s_pulumi/py.typed"} <= names
    packages = {name.partition("/")[0] for name in names if ".dist-info/" not in name}
    assert packages == {"monok8s", "monok8s_pulumi", "monok8s_setup"}


def test_a_persons_own_files_stay_out(wheel, tmp_path):
    source = packaging.copy(tmp_path / "source")
    for name in ("configs/cluster.env.work", "build.env.work", "keys.json", "image/.swp", "image/__pycache__/a.pyc"):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text("mine")
    assert contents(packaging.wheel(tmp_path, source)) == contents(wheel)


def test_a_wheel_of_the_source_distribution_is_the_same(wheel, tmp_path):
    options = ("--offline", "--no-build-isolation", f"--python={sys.executable}", f"--out-dir={tmp_path}")
    packaging.call(packaging.UV, "build", *options, packaging.copy(tmp_path / "source"))
    assert contents(next(tmp_path.glob("*.whl"))) == contents(wheel)


def test_a_link_in_the_source_is_refused_since_it_would_change_the_id(tmp_path):
    source = packaging.copy(tmp_path / "source")
    (source / "image/link").symlink_to("Dockerfile")
    with pytest.raises(AssertionError, match="image/link is a link"):
        packaging.wheel(tmp_path, source)


def test_work_files_are_those_of_the_working_directory(installed, tmp_path):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/cluster.env.work").write_text("MKS_HOSTNAME=mine\n")
    packaging.call(installed["wheel"] / "bin/monok8s", "make", "cluster-config", cwd=tmp_path)
    assert "MKS_HOSTNAME=mine" in (tmp_path / "out/cluster.env").read_text()


def test_mypy_checks_a_program_against_the_installed_types(installed, tmp_path):
    example = (sources.ROOT / "examples/fleet_in_code.py").read_text()
    (tmp_path / "program.py").write_text(f"{example}m.KeysArgs(imported=5)\n")
    python = f"--python-executable={installed['wheel']}/bin/python"
    # The SDK's types take a minute to read.
    (tmp_path / "mypy.ini").write_text("[mypy-pulumi_kubernetes.*]\nfollow_imports = skip\n")
    check = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", python, "program.py"]
    (only,) = subprocess.run(check, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    assert 'Argument "imported" to "KeysArgs" has incompatible type "int"' in only
