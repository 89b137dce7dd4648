"""Changing between the offline plugin and another runs no command."""

import json
from pathlib import Path

import pytest

from integration.plugins.harness import given_plugin

# `pulumi stack export --show-secrets` of RESOURCES, as made by Pulumi's own plugin 1.2.1.
RECORDED = Path(__file__).with_name("state_from_pulumi_command.json")
RESOURCES = {
    "plain": {"create": "echo plain >> ran; echo out; echo err >&2"},
    "full": {
        "create": "echo create >> ran; echo made",
        "update": "echo update >> ran",
        "delete": 'echo "delete-$(cat)" >> ran',
        "stdin": {"secret": "input"},
        "logging": "stderr",
        "add_previous_output_in_env": False,
        "triggers": [1, "a", {"secret": "b"}, {"c": [True]}],
        "options": {"additional_secret_outputs": ["stdout"], "ignore_changes": ["stdin"]},
    },
}


def properties(export):
    commands = (each for each in export["deployment"]["resources"] if each["type"] == "command:local:Command")
    return {each["urn"]: (each["inputs"], each["outputs"]) for each in commands}


def assert_takes_over(project):
    run = project.run("up", RESOURCES)
    assert (run.steps["plain"], run.steps["full"], run.ran) == (["same"], ["same"], [])
    assert project.run("destroy").ran == ["delete-input"]


def test_the_state_written_is_what_pulumis_own_plugin_writes(project):
    project.run("up", RESOURCES)
    written = json.loads(project.pulumi("stack", "export", "--show-secrets"))
    assert properties(written) == properties(json.loads(RECORDED.read_text()))


def test_state_from_pulumis_own_plugin_is_taken_over(project):
    project.run("up", {})
    own = json.loads(project.pulumi("stack", "export"))
    own["deployment"]["resources"] = json.loads(RECORDED.read_text())["deployment"]["resources"]
    (project.folder / "import.json").write_text(json.dumps(own))
    project.pulumi("stack", "import", "--file=import.json")
    assert_takes_over(project)


@pytest.mark.skipif(not given_plugin("command"), reason="MONOK8S_COMMAND_PLUGIN names no second plugin")
@pytest.mark.parametrize("order", [(None, given_plugin("command")), (given_plugin("command"), None)])
def test_one_plugin_takes_over_from_the_other(project, order):
    project.use_plugin("command", order[0])
    project.run("up", RESOURCES)
    project.use_plugin("command", order[1])
    assert_takes_over(project)
