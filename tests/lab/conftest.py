import pytest

pytest.register_assert_rewrite("support")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "workstation" in item.fixturenames:
        item.module.broken_at = item.name
    return report


def pytest_runtest_setup(item):
    # The tests of one lab are the chapters of one story, and after a failure the rest would only time out.
    if chapter := getattr(item.module, "broken_at", None):
        pytest.skip(f"the lab is in an unknown state since {chapter}")
