import json

import pytest

from monok8s.addons import registry
from monok8s.addons.optional.addon import Facts
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.build.releaseinputs import Source
from monok8s_pulumi.config import ConfigError, parse_config
from monok8s_pulumi.workstation import sources

DEVICE = {"role": "control-plane", "board": "mono-gateway", "address": "10.0.0.10/24", "gateway": "10.0.0.1"}


def parsed(device=(), **cluster):
    devices = {"cp1": DEVICE | dict(device)}
    return parse_config({"version": "1.36.8", "devices": json.dumps(devices), "cluster": json.dumps(cluster)})


def pool(*addresses):
    return {"addons": {"loadBalancer": {"addresses": list(addresses)}}}


@pytest.mark.parametrize("written", ["10.0.0.208/28", " 10.0.0.208 - 10.0.0.223 ", "10.0.0.208\N{EN DASH}10.0.0.223"])
def test_a_range_has_one_normal_form(written):
    addons = parsed(addons={"loadBalancer": {"addresses": written}, "metrics": "yes", "ingress": False}).cluster.addons
    assert addons == {"loadBalancer": {"addresses": ["10.0.0.208-10.0.0.223"]}, "metrics": {}}
    assert registry.read_optional(addons) == addons


@pytest.mark.parametrize(
    ("cluster", "key", "words"),
    [
        ({"addons": {"storag": True}}, "addons.storag", "did you mean storage?"),
        ({"addons": ["storage"]}, "addons", "is not a map"),
        ({"addons": {"metrics": "maybe"}}, "addons.metrics", "write true or false"),
        ({"addons": {"loadBalancer": True}}, "addons.loadBalancer.addresses", "is missing"),
        ({"addons": {"storage": {"volume": "media"}}}, "addons.storage.volume", "is no volume of any device"),
        ({"addons": {"metrics": True}, "kubelet": {"serverTLSBootstrap": False}}, "addons.metrics", "self-signed"),
        (pool("10.0.0.220-10.0.0.200"), "addons.loadBalancer.addresses[0]", "the lower address first"),
        (pool("10.0.0.200-220"), "addons.loadBalancer.addresses[0]", "as in 10.0.0.200-10.0.0.220"),
        (pool("10.0.0.200-fd00::1"), "addons.loadBalancer.addresses[0]", "is not a range"),
        (pool("10.0.0.5-10.0.0.20"), "addons.loadBalancer.addresses[0]", "10.0.0.10, which is devices.cp1.address"),
        (pool("10.0.0.1"), "addons.loadBalancer.addresses[0]", "devices.cp1.gateway"),
        (pool("10.0.0.240/28"), "addons.loadBalancer.addresses[0]", "10.0.0.255, which is an end of"),
        (pool("10.0.1.200"), "addons.loadBalancer.addresses[0]", "give free addresses of 10.0.0.0/24"),
        (pool("10.96.0.200"), "addons.loadBalancer.addresses[0]", "overlaps cluster.serviceSubnet"),
        (pool("10.0.0.50", "10.0.0.48/29"), "addons.loadBalancer.addresses[1]", "overlaps addresses[0]"),
        ({"images": ["shop"]}, "images[0]", "give a tag other than latest"),
        ({"images": ["localhost/monok8s/traefik:local"]}, "images[0]", "the cluster's own images"),
        ({"cni": "cilium", "networkPolicy": False}, "networkPolicy", "has no effect"),
    ],
)
def test_a_mistake_is_named_with_its_fix(cluster, key, words):
    with pytest.raises(ConfigError) as refusal:
        parsed(**cluster)
    (mistake,) = refusal.value.mistakes
    assert mistake.path == f"cluster.{key}" and words in str(mistake)


def test_addresses_may_be_on_another_link():
    assert parsed({"links": {"eth2": {"address": "10.0.1.10/24"}}}, **pool("10.0.1.200")).cluster.addons


def test_an_add_on_is_built_only_when_it_is_on_and_its_settings_make_no_release():
    def release(**cluster):
        return Recipe.of((config := parsed(**cluster)).version, config.image)

    assert release(addons={"metrics": False}, images=["shop:1"], networkPolicy=False).id == release().id
    assert release(**pool("10.0.0.50")).id == release(**pool("10.0.0.60")).id != release().id
    assert "ADDONS" not in release().root("lab").arguments
    assert release(addons={"storage": True, "metrics": True}).root("lab").arguments["ADDONS"] == "metrics storage"


def test_an_add_ons_pin_counts_only_for_the_releases_that_have_it():
    source = Source.read()
    raised = Source(source.groups | {"addon metrics": "newer"})
    for name, counts in (("metrics", True), ("storage", False)):
        config = parsed(addons={name: True})
        before, after = (each.of_version(config.version, config.image, []) for each in (source, raised))
        assert (before != after) == counts


@pytest.mark.parametrize("addon", registry.OPTIONAL, ids=lambda addon: addon.name)
def test_the_manual_and_the_build_agree_with_the_add_on(addon):
    pin = json.loads((sources.ROOT / "image/go/addons" / addon.name / "module.json").read_text())
    assert pin["image"] == addon.program
    rows = (sources.ROOT / "docs/reference/addons.md").read_text().splitlines()
    assert pin["version"][1:] in next(row for row in rows if row.startswith(f"| `{addon.name}` |"))


def test_a_device_without_the_volume_keeps_its_claims_on_the_data_partition():
    made = registry.OPTIONAL_BY_NAME["storage"].manifests({"volume": "media"}, Facts({}, {"w1": ["media"], "w2": []}))
    (data,) = (each["data"] for each in made if each["kind"] == "ConfigMap")
    assert json.loads(data["config.json"])["nodePathMap"] == [
        {"node": "w1", "paths": ["/var/mnt/media/local-path"]},
        {"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/opt/local-path-provisioner"]},
    ]
