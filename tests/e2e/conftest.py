import pytest

pytest.register_assert_rewrite("support")

from support.lab import formed  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "ordered: builds on the tests before it in its module")


@pytest.fixture
def lone_cluster(tmp_path_factory):
    """cp1 alone."""
    with formed.started(formed.LONE, tmp_path_factory) as workstation:
        yield workstation


@pytest.fixture
def cluster(tmp_path_factory):
    """cp1 and w1."""
    with formed.started(formed.PAIR, tmp_path_factory) as workstation:
        yield workstation


@pytest.fixture
def ha_cluster(tmp_path_factory):
    """cp1, cp2, cp3 and w1, with a virtual IP."""
    with formed.started(formed.HA, tmp_path_factory) as workstation:
        yield workstation


def pytest_itemcollected(item):
    # Tests that share a workstation build on each other.
    if "workstation" in item.fixturenames:
        item.add_marker("ordered")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and item.get_closest_marker("ordered"):
        item.module.broken_at = item.name
    return report


def pytest_runtest_setup(item):
    # After a failure the rest of an ordered module would only time out.
    if (earlier := getattr(item.module, "broken_at", None)) and item.get_closest_marker("ordered"):
        pytest.skip(f"the lab is in an unknown state since {earlier}")
