import json

import pytest

from integration.components.mocked import IMAGE, evaluate
from monok8s_pulumi.config import ConfigError, parse_config
from tools.offline_plugins import values

HASH = "$6$salt$" + "a" * 86
STACK = {"version": "1.33.4", "devices": json.dumps({"cp1": {"role": "control-plane", "board": "lab"}})}


def test_the_proxy_reaches_every_build_and_the_repository_adds_one_step():
    usual = evaluate()
    program = evaluate(image=json.dumps({"aptProxy": "example.com:3142", "repository": "example.com/team"}))
    builds = [resource for resource in program.resources if resource.type == IMAGE]
    assert {build.inputs["build"]["args"]["http_proxy"] for build in builds} == {"http://example.com:3142"}
    assert all(build.inputs["imageName"] == usual.inputs()[IMAGE, build.name]["imageName"] for build in builds)
    assert {name for _, name in program.inputs().keys() - usual.inputs().keys()} == {"release-push"}
    request = json.loads(program.command("release-push").stdin)
    assert request["image"].startswith("example.com/team/node-control:")
    assert request["aptProxy"] == "example.com:3142"


def test_the_consoles_password_goes_to_flashes_and_profiles_alone_and_as_a_secret():
    program = evaluate(consolePasswordHash=f"{HASH}\r\n")
    holders = [resource for resource in program.resources if HASH in json.dumps(resource.inputs)]
    assert sorted(resource.step for resource in holders) == ["flash"] * 3 + ["profile"] * 3
    for holder in holders:
        assert holder.inputs["stdin"] == values.secret(holder.stdin)
        assert json.loads(holder.stdin)["node" if holder.step == "flash" else "profile"]["consolePasswordHash"] == HASH


@pytest.mark.parametrize(
    ("text", "secret", "words"),
    [("hunter2", ["consolePasswordHash"], "not a SHA-512"), (HASH, [], "not marked secret")],
)
def test_a_password_or_a_hash_in_the_clear_is_refused_and_not_shown(text, secret, words):
    with pytest.raises(ConfigError, match=f"consolePasswordHash: is {words}.*openssl passwd -6") as refusal:
        parse_config(STACK | {"consolePasswordHash": text}, secret=secret)
    assert text not in str(refusal.value)
