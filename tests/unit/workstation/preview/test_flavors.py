import json
from datetime import UTC, datetime

import pytest

from monok8s.base.errors import Failure
from monok8s.model.resources import UpgradeSpec
from monok8s.model.versions import Version
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.preview import rollout as preview
from unit.workstation.fakes import node


def told(running, wanted):
    old, new = (
        Recipe.of(Version(1, 34, patch), ImageConfig(flavor=flavor)) for patch, flavor in ((0, running), (3, wanted))
    )
    nodes = [node("cp1", new.id, inputs=json.dumps(new.inputs)), node("w1", old.id, inputs=json.dumps(old.inputs))]
    return preview.describe(new, nodes, UpgradeSpec(desired_version=new.id), datetime(2030, 1, 1, tzinfo=UTC))


@pytest.mark.parametrize(("running", "wanted"), [("debian", "alpine"), ("alpine", "debian")])
def test_a_node_is_upgraded_within_its_flavor_only(running, wanted):
    assert any(line.startswith("1. w1") for line in told(running, running))
    with pytest.raises(Failure, match=f"image.flavor: is {wanted}, .* of w1; set it back to {running}"):
        told(running, wanted)
