import random

import pytest

from monok8s.base.errors import Failure
from monok8s.model import clusterenv
from monok8s.model.nodeconfig import Network, NodeConfig

TOKEN = "abcdef.0123456789abcdef"
SAMPLE = "MKS_HOSTNAME=w1\nMKS_CLUSTER_ROLE=worker\n"
WORKER = NodeConfig(cluster_role="worker", network=Network(hostname="w1"))


def parse(text):
    return clusterenv.parse(text.encode() if isinstance(text, str) else text, "cluster.env")


def mistakes(text):
    with pytest.raises(Failure) as caught:
        parse(text)
    return str(caught.value)


def test_every_kind_of_value_survives_a_round_trip():
    config = NodeConfig(
        cluster_role="worker",
        init_control_plane=False,
        bootstrap_token=TOKEN,
        node_labels={"a.io/b": "c", "empty": ""},
        node_taints=("k=v:NoSchedule", "j:NoExecute"),
        network=Network(hostname="w1", management_cidr="10.1.2.3/16", dns_nameservers=("10.1.0.1", "10.1.0.2")),
    )
    assert parse(clusterenv.render(config)) == config


def test_hostile_text_survives_a_round_trip():
    noise = random.Random(1)
    pieces = [*"'\"$#\\`=,; \ta\xe9\f\x85\u2028", " #", "$(id)", "${HOME}"]
    for _ in range(200):
        config = NodeConfig(cluster_name="".join(noise.choices(pieces, k=noise.randint(1, 8))))
        assert parse(clusterenv.render(config)) == config


@pytest.mark.parametrize("ending", ["\n", "\r"])
def test_a_line_break_cannot_smuggle_in_a_key(ending):
    with pytest.raises(Failure, match="MKS_CLUSTER_NAME must be one line"):
        clusterenv.render(NodeConfig(cluster_name=f"a{ending}MKS_CLUSTER_ROLE=worker{ending}"))


SPELLINGS = {
    "crlf": SAMPLE.replace("\n", "\r\n"),
    "cr": SAMPLE.replace("\n", "\r"),
    "no last newline": SAMPLE.strip(),
    "bom": SAMPLE.encode("utf-8-sig"),
    "utf-16-le": ("\ufeff" + SAMPLE).encode("utf-16-le"),
    "utf-16-be": ("\ufeff" + SAMPLE).encode("utf-16-be"),
    "export": SAMPLE.replace("MKS", "  export MKS"),
    "blanks": SAMPLE.replace("=", " =\t").replace("\n", "  \n\n"),
    "quotes": "MKS_HOSTNAME='w1'\nMKS_CLUSTER_ROLE=\"worker\"",
    "comments": "# it's\n" + SAMPLE.replace("\n", " # it's\n") + "MKS_POD_SUBNET= # none",
    "latin-1 comment": b"# caf\xe9\n" + SAMPLE.encode(),
    "case": "mks_hostname=w1\nMKS_CLUSTER_ROLE=Worker",
    "last line counts": "MKS_HOSTNAME=old\nMKS_NODE_NAME=old\nMKS_NODE_NAME=\n" + SAMPLE,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_reads_the_same_however_it_was_saved(spelling):
    assert parse(SPELLINGS[spelling]) == WORKER


@pytest.mark.parametrize(("words", "value"), [("true Yes ON 1", True), ("False no off 0", False)])
def test_booleans_have_the_usual_spellings(words, value):
    assert {parse(f"MKS_INIT_CONTROL_PLANE={word}").init_control_plane for word in words.split()} == {value}


def test_lists_take_commas_or_blanks():
    assert parse('MKS_SUBJECT_ALT_NAMES="a, b c,"').subject_alt_names == ("a", "b", "c")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("MKS_HOSTNAM=a", "did you mean MKS_HOSTNAME?"),
        ("MKS_INIT_CONTROL_PLANE=maybe", "true or false"),
        ("MKS_MGMT_ADDRESS=10.0.0.256/24", "such as 10.0.0.10/24"),
        ("MKS_HOSTNAME=" + "a" * 254, "MKS_HOSTNAME has a wrong value"),
        ("MKS_HOSTNAME: a", "KEY=value"),
        ("MKS_CLUSTER_NAME='a", "No closing quotation"),
        ("MKS_FORMAT=2", "use a newer one"),
        (b"MKS_CLUSTER_NAME=caf\xe9", "save the file as UTF-8"),
    ],
)
def test_a_mistake_names_its_line_and_its_cure(line, message):
    found = mistakes(line)
    assert found.startswith("cluster.env, line 1: ")
    assert message in found


def test_all_mistakes_are_told_and_none_shows_the_token():
    lines = ["{}", "MKS_BOOTSTRAP_TOKEN={}x", "MKS_TOKEN={}", "MKS_BOOTSTRAP_TOKEN='{}", "MKS_FORMAT={}", "{}=1"]
    found = mistakes("\r\n".join(line.format(TOKEN) for line in lines))
    assert [line.split(":")[0] for line in found.splitlines()] == [f"cluster.env, line {n}" for n in range(1, 7)]
    assert "0123456789" not in found


def test_the_size_limit_is_64_kib():
    assert parse(SAMPLE.ljust(65_536, "#")) == WORKER
    assert "larger than 64 KiB" in mistakes(SAMPLE.ljust(65_537, "#"))


@pytest.mark.parametrize("text", ["", "# nothing\nMKS_FORMAT=1\n"])
def test_an_empty_file_does_not_make_a_default_control_plane(text):
    assert "sets nothing" in mistakes(text)
