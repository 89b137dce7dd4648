from types import SimpleNamespace

import pytest

from integration.plugins.harness import Project, offline_only

FAIL_IF_BROKEN = "echo said-$((1+1)); echo cried-$((2+2)) >&2; test ! -e broken || exit 3"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("failures"))
    updated = {"create": "echo made", "update": f"echo updated >> ran; {FAIL_IF_BROKEN}", "delete": "test ! -e broken"}
    created = {"create": f"echo created >> ran; {FAIL_IF_BROKEN}", "stdin": "what-stdin-held", "logging": "none"}
    project.run("up", {"updated": updated | {"stdin": "1"}})
    changed = {"updated": updated | {"stdin": "2"}, "created": created}
    broken = project.folder / "broken"
    broken.touch()
    failed = project.run("up --continue-on-error", changed, ok=False)
    broken.unlink()
    retried = project.run("up")
    broken.touch()
    return SimpleNamespace(failed=failed, retried=retried, destroy=project.run("destroy", ok=False))


def test_a_failure_reports_the_command_and_its_output_but_not_stdin(runs):
    report = runs.failed.text.partition("command:local:Command (created):")[2].partition("\n\n")[0]
    assert f'exit status 3: running "echo created >> ran; {FAIL_IF_BROKEN}":' in report
    assert "said-2" in report
    assert "cried-4" in report
    assert "what-stdin-held" not in runs.failed.text


def test_a_failed_create_records_nothing_and_starts_again(runs):
    assert "created" not in runs.failed.state
    assert runs.retried.steps["created"] == ["create"]
    assert "created" in runs.retried.ran


def test_a_failed_update_keeps_the_old_state_and_runs_again(runs):
    assert runs.failed.state["updated"]["inputs"]["stdin"] == "1"
    assert runs.failed.outputs("updated")["stdout"] == "made"
    assert "updated" in runs.retried.ran


def test_a_failed_delete_keeps_the_resource(runs):
    assert "updated" in runs.destroy.state


@offline_only("command")
@pytest.mark.parametrize(
    ("resource", "named"),
    [
        ({"create": "true", "environment": {"A": "b"}, "dir": "/"}, "`dir`, `environment`"),
        ({"type": "remote", "connection": {"host": "127.0.0.1"}}, "the resource type command:remote:Command"),
    ],
)
def test_what_the_program_does_not_use_is_refused(project, resource, named):
    assert f"does not support {named}" in project.run("preview", {"other": resource}, ok=False).text
