import pytest

from integration.components.mocked import evaluate

BUILDS = {"release-builder", *(f"release-lab-{part}" for part in ("uboot-tools", "initramfs", "node-control", "root"))}
FLASHES = {"fleet-cp1-flash-1", "fleet-w1-flash-1", "fleet-w2-flash-1"}
AFTER = {
    "release-lab-uboot-tools": {"release-builder"},
    "release-lab-initramfs": {"release-lab-uboot-tools"},
    "release-lab-node-control": {"release-lab-uboot-tools"},
    "release-lab-root": BUILDS - {"release-lab-root"},
    "release-lab-bundle": {"keys", *BUILDS},
    "fleet-lab": {"release-lab-firmware"},
    "fleet-lab-w1": {"fleet-lab"},
    "fleet-w1-flash-1": {"keys", "release-lab-bundle", "fleet-lab-w1"},
    "cluster": FLASHES,
    "objects-monok8s-agent": {"objects-monok8s-system", "objects-osupgradeprogresses.monok8s.io"},
    "rollout-members": {"cluster", "objects-monok8s-agent", "objects-monok8s-controller"},
    "rollout-depot": {"rollout-members", "release-lab-bundle"},
    "rollout-upgrade": {"rollout-depot", "objects-osupgrades.monok8s.io"},
    "rollout-follow": {"rollout-upgrade"},
    "join-w1-1": {"rollout-follow", "fleet-w1-flash-1"},
}


@pytest.mark.parametrize("name", AFTER)
def test_a_resource_waits_for_what_it_needs(name):
    program = evaluate()
    found = [resource for resource in program.resources if resource.name == name and resource.request.custom]
    assert found
    for resource in found:
        assert AFTER[name] <= program.before(resource)


def test_objects_wait_for_the_cluster_through_their_provider():
    program = evaluate()
    (provider,) = (resource for resource in program.resources if resource.type == "pulumi:providers:kubernetes")
    assert "cluster" in program.before(provider)
    # With no provider, an object would go to whichever cluster the user's shell points at.
    objects = [resource for resource in program.resources if resource.type.startswith("kubernetes:")]
    assert {resource.request.provider.split("::")[-2] for resource in objects} == {provider.name}


def test_devices_are_flashed_and_joined_side_by_side():
    program = evaluate()
    assert not any(program.before(program.command(name)) & FLASHES for name in FLASHES)
    assert "join-w1-1" not in program.before(program.command("join-w2-1"))


def test_control_planes_join_one_at_a_time_and_after_the_dead_have_left():
    planes = {f"cp{n}": {"role": "control-plane", "board": "lab"} for n in (1, 2, 3)}
    program = evaluate(devices=planes, cluster='{"endpoint": "k8s.test"}')
    assert {"rollout-members", "join-cp1-1", "join-cp2-1"} <= program.before(program.command("join-cp3-1"))
