"""Which images the conformance suite gets, and which stacks it refuses."""

import re

from monok8s.model.release import Image
from tools import places
from tools.conformance import images

AGNHOST, PAUSE, NGINX = "k8s.test/e2e/agnhost:2.66.1", "k8s.test/pause:3.10.2", "k8s.test/e2e/nginx:1.27.0-2"


def test_only_the_images_of_conformance_tests_are_loaded():
    others = ["k8s.test/e2e/perl:5.26", "gcr.test/k8s-authenticated-test/agnhost:2.6"]
    assert images.needed([PAUSE, *others, AGNHOST, PAUSE]) == [AGNHOST, PAUSE]


def test_a_stand_in_serves_only_where_the_real_image_cannot_be_pulled():
    own = {"pause": Image(name="k8s.test/pause:3.9", content_name="own:1", archive="pause.tar")}
    chosen = images.choose([AGNHOST, PAUSE, NGINX], own, NGINX.__eq__, "built/{}".format)
    assert chosen == {AGNHOST: "built/agnhost", PAUSE: "own:1", NGINX: NGINX}


def test_each_stand_in_has_its_stage():
    stages = re.findall(r"(?m)^FROM \S+ AS (\S+)", (places.ROOT / "tools/conformance/Dockerfile").read_text())
    assert set(images.STAGES.values()) <= set(stages)


def test_a_stack_with_a_real_device_is_refused_before_anything_runs(checkout):
    checkout.stack_file.write_text(checkout.stack_file.read_text().replace("board: lab", "board: mono-gateway"))
    assert "Name a lab: make conformance" in checkout.shell("tools conformance dev", ok=False).stderr
    assert not (checkout.home / "calls").exists() or checkout.calls() == []
