import pytest

from monok8s_pulumi.workstation import boards


@pytest.fixture
def fresh_boards():
    """For a test that changes the workstation's processor, which the lab's board remembers."""
    boards._built_in.cache_clear()
    yield
    boards._built_in.cache_clear()
