import pytest

from integration.plugins.harness import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
