import json

import pytest

from monok8s_pulumi.config import ConfigError, joining, parse_config

HASH, TOKEN, CREDENTIAL = f"sha256:{'ab' * 32}", "abcdef.0123456789abcdef", "their-credential"
JOIN = {"endpoint": "api.theirs.test", "caCertHash": HASH}
WORKER = {"role": "worker", "board": "lab"}


def kubeconfig(server="https://api.theirs.test", **user):
    return (
        f"\N{BOM}clusters:\r\n- {{name: c, cluster: {{server: '{server}'}}}}\r\n"
        f"users:\r\n- {{name: u, user: {json.dumps(user or {'token': CREDENTIAL})}}}\r\n"
        "contexts:\r\n- {name: only, context: {cluster: c, user: u}}"
    )


def parse(marked=("joinToken", "joinKubeconfig"), **changes):
    keys = {"version": "1.33.4", "devices": {"w": WORKER}, "join": JOIN, "joinToken": TOKEN} | changes
    raw = {key: item if isinstance(item, str) else json.dumps(item) for key, item in keys.items() if item is not None}
    return parse_config(raw, secret=marked)


def test_values_are_read_as_people_paste_them():
    config = parse(join={"endpoint": " API.theirs.test ", "caCertHash": "AB" * 32}, joinToken=f'"{TOKEN}"\r\n')
    assert (config.join.endpoint, config.join.ca_cert_hash) == ("api.theirs.test:6443", HASH)
    assert joining.token(f'"{TOKEN}"\r\n') == TOKEN
    assert TOKEN not in repr(config)


def test_a_kubeconfig_needs_no_join_beside_it():
    assert parse(join=None, joinToken=None, joinKubeconfig=kubeconfig()).join == joining.JoinConfig()
    assert joining.access(kubeconfig()).endpoint == "api.theirs.test:443"


def test_a_device_may_lie_in_the_default_subnets_which_are_not_this_clusters():
    assert parse(devices={"w": WORKER | {"address": "10.96.0.5/24"}}).devices["w"].address == "10.96.0.5/24"


@pytest.mark.parametrize(
    ("changes", "path", "words"),
    [
        ({"devices": {"cp": WORKER | {"role": "control-plane"}}}, "join", "devices.cp is a control plane"),
        ({"joinToken": None}, "join", "neither joinToken nor joinKubeconfig"),
        ({"joinToken": None, "jointoken": TOKEN}, "jointoken", "did you mean joinToken?"),
        ({"marked": ()}, "joinToken", "not marked secret.*pulumi config set --secret joinToken"),
        ({"marked": ("joinToken",), "joinKubeconfig": kubeconfig()}, "joinKubeconfig", "not marked secret"),
        ({"marked": ("joinToken", "join")}, "join", "without --secret"),
        ({"joinToken": TOKEN + "0"}, "joinToken", "is not 6 lower-case letters"),
        ({"join": {"endpoint": "a"}}, "join.caCertHash", "is missing, and joinToken needs it"),
        ({"join": {"caCertHash": HASH}}, "join.endpoint", "is missing, and joinToken needs it"),
        ({"join": JOIN | {"caCertHash": HASH + "0"}}, "join.caCertHash", "64 hex digits"),
        ({"join": JOIN | {"caCertHash": TOKEN}}, "join.caCertHash", "64 hex digits"),
        ({"join": JOIN | {"endpoint": "https://a:6443"}}, "join.endpoint", "no scheme"),
        ({"join": JOIN | {"token": TOKEN}}, "join.token", "is not a known key"),
        ({"joinKubeconfig": "~/.kube/config"}, "joinKubeconfig", "is not a kubeconfig"),
        ({"joinKubeconfig": f"token: {CREDENTIAL}: ["}, "joinKubeconfig", "is not YAML"),
        ({"joinKubeconfig": kubeconfig(tokenFile="token")}, "joinKubeconfig", "relative path.*--flatten"),
        ({"join": None, "joinKubeconfig": kubeconfig("https://127.0.0.1:1")}, "join.endpoint", "no node can use"),
        ({"cluster": {"cni": "cilium"}}, "cluster.cni", "set it to none"),
        ({"cluster": {"endpoint": "a"}}, "cluster.endpoint", "use join.endpoint"),
        ({"cluster": {"podSubnet": "10.1.0.0/16"}}, "cluster.podSubnet", "for the cluster in `join` to decide"),
    ],
)
def test_one_mistake_is_named_at_its_key_and_shows_no_secret(changes, path, words):
    with pytest.raises(ConfigError, match=words) as error:
        parse(**changes)
    assert [mistake.path for mistake in error.value.mistakes] == [path]
    assert TOKEN[7:] not in str(error.value) and CREDENTIAL not in str(error.value)


def test_a_context_needs_no_user():
    assert joining.access(kubeconfig().replace(", user: u}", "}")).user == {}
