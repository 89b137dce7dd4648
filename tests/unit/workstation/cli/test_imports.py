import subprocess
import sys

import pytest

import monok8s_pulumi
from monok8s_pulumi import resources


def test_neither_the_package_nor_the_command_imports_pulumi():
    code = "import sys, monok8s_pulumi.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "monok8s_pulumi.steps.flash" in loaded
    assert [name for name in loaded if name.startswith(("pulumi", "grpc"))] == []


@pytest.mark.parametrize("statement", ["from monok8s_pulumi import *", "from monok8s_pulumi import Fleet, load_config"])
def test_the_components_can_be_imported_from_the_package(statement):
    names = {}
    exec(statement, names)
    assert (names["Fleet"], names["load_config"]) == (resources.Fleet, resources.load_config)


def test_dir_lists_the_components():
    assert set(resources.__all__) <= set(dir(monok8s_pulumi))


@pytest.mark.parametrize("name", ["Flete", "nothing", ""])
def test_another_name_is_simply_missing(name):
    assert not hasattr(monok8s_pulumi, name)
