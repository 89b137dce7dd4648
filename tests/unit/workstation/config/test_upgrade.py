import json
import random
import re

import msgspec
import pytest
import yaml

from monok8s.model.resources import CatalogSource, UpgradeSpec
from monok8s_pulumi.config import ConfigError, UpgradeConfig, parse_config, reference
from monok8s_pulumi.config.fields import fields_of

DEVICES = {"cp1": {"role": "control-plane", "board": "lab"}, "edge1": {"role": "worker", "board": "lab"}}
CATALOG = CatalogSource(url="http://depot/catalog.json")
WEB = {"kind": "Pod", "name": "web"}
FULL = {
    "flashProfile": "safe",
    "maxUnavailable": 2,
    "nodeSelector": {
        "matchLabels": {"node-role.kubernetes.io/worker": ""},
        "matchExpressions": [{"key": "tier", "operator": "In", "values": ["a"]}, {"key": "b", "operator": "Exists"}],
    },
    "skipWhileDown": ["edge1"],
    "paused": True,
    "window": {"days": ["Sat"], "hours": "22:00-04:00", "timeZone": "Europe/Berlin"},
    "healthChecks": [
        {"kind": "Job", "apiVersion": "batch/v1", "namespace": "a", "name": "b", "condition": "Done", "timeout": "9s"},
        {"kind": "Pod", "selector": {"matchLabels": {"app": "db"}}},
    ],
    "timeouts": {"drain": "90s", "reboot": "1h30m", "silence": "3m"},
}


def parsed(upgrade):
    return parse_config({"version": "1.33.4", "devices": json.dumps(DEVICES), "upgrade": json.dumps(upgrade)}).upgrade


def spec(upgrade):
    """What the OSUpgrade gets, once it has passed the model's own constraints."""
    return msgspec.json.decode(msgspec.json.encode(parsed(upgrade).spec("v1.33.4", CATALOG)), type=UpgradeSpec)


def written_by_hand(fields):
    return msgspec.convert(fields | {"desiredVersion": "v1.33.4", "catalog": {"url": CATALOG.url}}, UpgradeSpec)


def at(path, value):
    """A health check's key is set on an otherwise valid check."""
    if path.startswith("healthChecks[0]."):
        return {"healthChecks": [WEB | {path.partition(".")[2]: value}]}
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


def mistakes(upgrade):
    with pytest.raises(ConfigError) as caught:
        parsed(upgrade)
    return caught.value.mistakes


def test_the_keys_and_defaults_are_the_specs():
    assert fields_of(UpgradeSpec).keys() - fields_of(UpgradeConfig).keys() == {"desiredVersion", "catalog"}
    assert spec({}) == written_by_hand({})


def test_every_key_reaches_the_spec():
    assert spec(FULL) == written_by_hand(FULL)


def test_the_manuals_example_is_valid():
    example = re.search(r"```yaml\n(  monok8s:upgrade:.*?)```", reference.PAGE.read_text(), re.DOTALL)[1]
    assert len(spec(yaml.safe_load(example)["monok8s:upgrade"]).window.days) == 5


@pytest.mark.parametrize(
    ("path", "written", "clean"),
    [
        ("flashProfile", "FAST", "fast"),
        ("paused", "yes", True),
        ("maxUnavailable", "3", 3),
        ("skipWhileDown", "edge1", ["edge1"]),
        ("window.days", "sat", ["Sat"]),
        ("window.days", ["SUNDAY", "Saturday", "sun"], ["Sat", "Sun"]),
        ("window.days", "Mon - wed", ["Mon", "Tue", "Wed"]),
        ("window.days", "Sat\u2013Mon, thurs", ["Mon", "Thu", "Sat", "Sun"]),
        ("window.hours", "2:00-5:00", "02:00-05:00"),
        ("window.hours", "22:30 - 24:00", "22:30-24:00"),
        ("window.timeZone", "america/new york", "America/New_York"),
        ("timeouts.drain", "1H 30 min", "1h30m"),
        ("timeouts.drain", "0h10m0s", "10m"),
        ("nodeSelector", {"tier": "edge", "gpu": True}, {"matchLabels": {"tier": "edge", "gpu": "true"}}),
        (
            "nodeSelector.matchExpressions",
            {"key": "a", "operator": "notin", "values": 1},
            [{"key": "a", "operator": "NotIn", "values": ["1"]}],
        ),
        ("healthChecks", WEB, [WEB]),
        ("healthChecks[0].kind", "daemonset", "DaemonSet"),
        ("healthChecks[0].condition", "AVAILABLE", "Available"),
    ],
)
def test_other_spellings_become_the_one_that_the_crd_takes(path, written, clean):
    assert spec(at(path, written)) == written_by_hand(at(path, clean))


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("flashProfile", "save", "write safe"),
        ("maxUnavailable", 0, "out of range"),
        ("maxUnavailable", "25%", "whole number"),
        ("days", "Sat", "belongs under upgrade.window"),
        ("window.timezone", "UTC", "did you mean timeZone?"),
        ("window.days", ["Sat", "Funday", "s"], '"Funday", "s" are not days'),
        ("window.days", "Mon-Wed-Fri", "is not a day"),
        ("window.days", [6], "not a day's name"),
        *[("window.hours", hours, "24-hour clock") for hours in ("2am-5am", "24:00-1:00", "1:00-24:01", "2:00", 2)],
        ("window.timeZone", "Europe/Berln", "did you mean Europe/Berlin?"),
        ("window.timeZone", "berlin", "did you mean Europe/Berlin?"),
        ("window.timeZone", "GMT+2", "use an IANA name"),
        ("window.timeZone", "localtime", "not a time zone"),
        ("timeouts.drain", 300, "write 300s for seconds"),
        *[("timeouts.drain", zero, "is zero") for zero in (0, "0s", "0h0m")],
        *[("timeouts.drain", text, "as in 90s") for text in ("1.5h", "-5m", "5m1h", "1 5m", "100ms")],
        ("timeouts.drain", "1000h", "at most 999h"),
        ("nodeSelector", "tier=edge", "key: value"),
        ("nodeSelector.matchlabels", {"a": "b"}, "did you mean matchLabels?"),
        ("healthChecks[0].kind", None, "is missing"),
        ("healthChecks[0].name", "shop/web", "the name alone"),
        ("healthChecks[0].namespace", "a_b", "not a namespace"),
        ("healthChecks[0].apiVersion", "apps", "batch/v1"),
        ("healthChecks[0].condition", "Ready=True", "the type alone"),
        ("healthChecks[0].timeout", "60", "has no unit"),
    ],
)
def test_one_bad_value_is_one_mistake_at_its_key(path, value, words):
    (mistake,) = mistakes(at(path, value))
    assert mistake.path == f"upgrade.{path}"
    assert words in str(mistake)


def test_mistakes_between_keys_come_all_at_once():
    expressions = [{"key": "a", "operator": "In"}, {"key": "a", "operator": "Exists", "values": ["b"]}]
    checks = [
        {"kind": "Pod"},
        WEB | {"selector": {"a": "b"}},
        WEB | {"kind": "Deployments"},
        {"kind": "Pod", "selector": {"matchExpressions": expressions[:1]}},
        {"kind": "Pod", "selectr": {"a": "b"}},
        WEB | {"value": True},
        WEB | {"jsonPath": "{.a}"},
        WEB | {"jsonPath": "{.a}", "value": 1, "condition": "Done"},
        WEB | {"jsonPath": "{.a}{", "value": 1},
    ]
    upgrade = {"nodeSelector": {"matchExpressions": expressions}, "skipWhileDown": ["cp1", "edge"]}
    upgrade["drain"] = {"skip": "yes", "ignoreBudgets": ["a/b", "b"]}
    found = {m.path.removeprefix("upgrade."): str(m) for m in mistakes(upgrade | {"healthChecks": checks})}
    expected = {
        "nodeSelector.matchExpressions[0].values": "In needs it",
        "nodeSelector.matchExpressions[1].values": "Exists takes none",
        "skipWhileDown[0]": "is a control plane",
        "skipWhileDown[1]": "did you mean edge1?",
        "healthChecks[5].jsonPath": "value needs it",
        "healthChecks[6]": "neither value nor notValue",
        "healthChecks[7]": "both jsonPath and condition",
        "healthChecks[8].jsonPath": "is not one JSONPath",
        "drain.ignoreBudgets": "is of no use with skip",
        "drain.ignoreBudgets[1]": "as in default/web",
        "healthChecks[1]": "both name and selector",
        "healthChecks[2].apiVersion": "did you mean the kind Deployment?",
        "healthChecks[3].selector.matchExpressions[0].values": "In needs it",
        "healthChecks[4].selectr": "did you mean selector?",
    }
    assert found.keys() == expected.keys()
    assert [path for path, words in expected.items() if words not in found[path]] == []


@pytest.mark.slow
def test_junk_gives_a_spec_that_the_model_takes_or_a_printable_refusal():
    rng = random.Random(1)
    atoms = [None, True, 0, 1.5, "", " ", "\0", "\ud800", "\u0663m", "-", ",", "Sat", "5m", "In", "9" * 300]
    atoms += [[], {}, [None], [[]], {"a": None}, {"a": {}}, {"matchLabel": []}]

    def spoiled(value):
        if rng.random() < 0.04:
            return rng.choice(atoms)
        if isinstance(value, dict):
            return {key: spoiled(item) for key, item in value.items()}
        return [spoiled(item) for item in value] if isinstance(value, list) else value

    accepted = 0
    for _ in range(1500):
        try:
            spec(spoiled(FULL))
        except ConfigError as error:
            assert all(str(mistake).isprintable() and all(mistake) for mistake in error.mistakes)
        else:
            accepted += 1
    assert 100 < accepted < 1400
