"""Each minor of Kubernetes gets its Cilium, and no upgrade skips one."""

import json
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.cluster.rules import cni
from monok8s.model.resources import UpgradeSpec
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import parse_config
from monok8s_pulumi.preview import rollout as preview
from unit.workstation.fakes import node

DEVICES = json.dumps({"cp1": {"role": "control-plane", "board": "lab"}})


def release(version):
    config = parse_config({"version": version, "devices": DEVICES, "cluster": '{"cni": "cilium"}'})
    return Recipe.of(config.version, config.image)


def told(running, wanted, network="cilium", inputs=None):
    old, new = release(running), release(wanted)
    plane = node("cp1", old.id, inputs=json.dumps(inputs or old.inputs))
    nodes = [replace(plane, labels=plane.labels | {cni.LABEL: network})]
    return preview.describe(new, nodes, UpgradeSpec(desired_version=new.id), datetime(2030, 1, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    ("version", "series"), [("1.34.3", "1.18"), ("1.35.0", "1.19"), ("1.36.8", "1.20"), ("1.37.3", "1.20")]
)
def test_a_minor_gets_its_own(version, series):
    assert [name.rpartition(":v")[2][:4] for name in release(version).image.preload] == [series] * 2


@pytest.mark.parametrize(("running", "wanted"), [("1.32.3", "1.35.12"), ("1.35.12", "1.37.3")])
def test_one_step_is_taken_across_any_minors(running, wanted):
    assert any(line.startswith("1. cp1") for line in told(running, wanted))


@pytest.mark.parametrize(("running", "inputs"), [("1.34.3", None), ("1.35.3", {"monok8s": "of 3631a2f"})])
def test_two_are_refused_with_the_version_to_stop_at(running, inputs):
    with pytest.raises(Failure, match=r"from 1\.18 to 1\.20 in one step; first upgrade every node to Kubernetes 1\.35"):
        told(running, "1.36.8", inputs=inputs)


def test_a_cilium_that_the_user_installs_is_theirs_to_move():
    assert told("1.34.3", "1.36.8", "none")
