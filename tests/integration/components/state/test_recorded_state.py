"""What today's program, on the real engine, would do to the state of a stack that a released commit brought up."""

import json

import pytest

from integration.components.engine import changes
from integration.plugins.harness import name_in
from support.recorded import COMMITS, of_each_release, recorded

# The steps that would erase a device, lock the stack out of it, or form its cluster anew.
ONCE = {"keys", "lab-network", "lab-device", "flash", "cluster", "join"}


def preview(stack, api, commit, change=lambda _: None):
    """The changes by resource, and the names of those whose step is in ONCE."""
    noted = recorded(commit, "state")
    state = json.loads(stack.pulumi("stack", "export"))
    state["deployment"]["resources"] = noted["resources"]
    (stack.folder / "recorded").write_text(json.dumps(state).replace("@PORT@", str(api.server_port)))
    stack.pulumi("stack", "import", "--force", "--file=recorded")
    (root,) = (resource for resource in noted["resources"] if resource["type"] == "pulumi:pulumi:Stack")
    api.release = root["outputs"]["release"]
    change(noted["config"])
    stack.configure(**noted["config"])
    run = stack.run("preview")
    events = map(json.loads, (stack.folder / "events").read_text().splitlines())
    steps = [event["resourcePreEvent"]["metadata"] for event in events if "resourcePreEvent" in event]
    calls = {name_in(step["urn"]): (step["new"] or step["old"])["inputs"].get("create", "") for step in steps}
    return run, {name for name, call in calls.items() if call.rpartition(" ")[2] in ONCE}


@of_each_release
def test_no_device_is_touched_and_nothing_is_replaced_or_deleted(stack, api, commit):
    run, once = preview(stack, api, commit)
    assert once >= {
        "keys",
        "fleet-lab",
        "fleet-lab-w1",
        "fleet-cp1-flash-1",
        "fleet-w1-flash-3",
        "cluster",
        "join-w1-3",
    }
    assert {name: steps for name, steps in changes(run).items() if name in once} == {}
    assert {name: steps for name, steps in changes(run).items() if set(steps) - {"same", "create", "update"}} == {}
    assert "keeps the settings that it was flashed with" not in run.text


@pytest.mark.parametrize("commit", COMMITS[:1])
def test_a_flash_would_be_seen(stack, api, commit):
    run, once = preview(stack, api, commit, lambda config: config["devices"]["w1"].update(generation=4))
    assert {name: steps for name, steps in changes(run).items() if name in once} == {
        "fleet-w1-flash-4": ["create"],
        "join-w1-4": ["create"],
        "fleet-w1-flash-3": ["delete"],
        "join-w1-3": ["delete"],
    }
