import json
import re
import sys
import typing
from pathlib import Path

from integration.components.mocked import DEVICES, IMAGE, evaluate, evaluate_guest
from monok8s.base import documents
from monok8s_pulumi.steps.table import STEPS
from monok8s_pulumi.workstation import sources


def test_every_request_is_one_line_of_the_type_that_its_step_takes():
    called, pushing = set(), evaluate(image='{"repository": "example.com/team"}')
    for command in (*pushing.commands, *evaluate_guest(kubeconfig=True).commands):
        for text in filter(None, map(command.inputs.get, ("create", "delete"))):
            step = re.fullmatch(r"exec monok8s step ([a-z-]+)", text)[1]
            kind, *_ = typing.get_type_hints(STEPS[step]).values()
            # Decoding alone would pass over a field that the step does not know.
            assert documents.encode(documents.decode(command.stdin, kind, step)).decode() + "\n" == command.stdin
            called.add(step)
    assert called == set(STEPS)


def test_no_input_holds_a_path_of_the_workstation():
    program = evaluate()
    text = json.dumps(list(program.inputs().values()))
    for folder in {sources.ROOT, Path.home(), Path(sys.prefix)} - {Path("/")}:
        assert not re.search(rf'["\s=]{re.escape(str(folder))}\b', text)
    builds = [resource.inputs["build"] for resource in program.resources if resource.type == IMAGE]
    assert {(build["context"], build["dockerfile"]) for build in builds} == {(".", "./image/Dockerfile")}


def test_the_order_of_devices_changes_nothing():
    assert evaluate(devices=dict(reversed(DEVICES.items()))).inputs() == evaluate().inputs()


def test_a_leading_v_changes_nothing():
    assert evaluate("v1.34.3").inputs() == evaluate("1.34.3").inputs() != evaluate("1.33.4").inputs()


def test_every_device_is_flashed_with_the_control_planes_endpoint_and_forms_no_cluster_unasked():
    orders = [json.loads(command.stdin)["node"] for command in evaluate().commands if command.step == "flash"]
    nodes = {node["network"]["hostname"]: node for node in orders}
    address = nodes["cp1"]["network"]["managementCIDR"].partition("/")[0]
    assert {(node["apiServerEndpoint"], node["initControlPlane"]) for node in orders} == {(f"{address}:6443", False)}


def test_the_upgrade_the_depot_and_follow_name_the_release_that_is_built():
    program = evaluate("1.34.3")
    inputs = {name: value for (_, name), value in program.inputs().items()}
    built = inputs["release-lab-root"]["build"]["args"]["RELEASE"]
    assert built.startswith("v1.34.3+")
    assert inputs["rollout-upgrade"]["spec"]["desiredVersion"] == built
    assert json.loads(program.command("rollout-depot").stdin)["recipe"]["id"] == built
    assert json.loads(program.command("rollout-follow").stdin)["release"] == built
