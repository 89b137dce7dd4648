import os
import subprocess
import sys
from pathlib import Path

import pytest

from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.standalone import clusterconfig
from monok8s_pulumi.workstation import sources
from unit.workstation.stackless import JOIN, TOKEN

OUT, WORK = Path("out/cluster.env"), Path("cluster.env.work")
AWKWARD = """it's "a" $HOME $$ $(shell touch ran) $(touch ran) `touch ran` \\ #1  #2 é """


@pytest.fixture
def make(stackless_run):
    return lambda **variables: stackless_run("make cluster-config", **variables)


def test_the_defaults_alone_are_a_first_control_plane(stackless_run, caplog):
    WORK.write_text(JOIN)
    assert stackless_run("make cluster-defconfig", MKS_HOSTNAME="other") == 0
    assert OUT.read_text() == clusterconfig.DEFAULTS.read_text()
    assert clusterconfig.read(OUT) == NodeConfig()
    assert "`make cluster-config` takes MKS_HOSTNAME" in caplog.text


def test_each_layer_wins_over_the_one_below_and_comments_and_order_stay(make):
    WORK.write_text("MKS_NTP_SERVERS=ntp.lan\nMKS_CLUSTER_NAME=work\nMKS_HOSTNAME=work\nMKS_MGMT_GATEWAY=10.0.0.1\n")
    assert make(MKS_HOSTNAME="given", MKS_MGMT_GATEWAY="") == 0
    expected = clusterconfig.DEFAULTS.read_text().replace("HOSTNAME=monok8s", "HOSTNAME=given")
    assert OUT.read_text() == expected.replace("R_NAME=monok8s", "R_NAME=work") + "MKS_NTP_SERVERS=ntp.lan\n"


@pytest.mark.parametrize(
    "saved",
    [
        b"MKS_HOSTNAME=w1\r\nMKS_INIT_CONTROL_PLANE=no\r\n",
        b"\xef\xbb\xbfexport MKS_HOSTNAME = 'w1' # mine\nmks_init_control_plane=\"False\"",
        "MKS_HOSTNAME=w1\r\nMKS_INIT_CONTROL_PLANE=0".encode("utf-16"),
    ],
)
def test_a_work_file_is_read_however_it_was_saved(make, saved):
    WORK.write_bytes(saved)
    assert make() == 0
    node = clusterconfig.read(OUT)
    assert (node.name, node.init_control_plane) == ("w1", False)


def test_a_mistake_is_named_with_its_layer_and_the_last_file_stays(make):
    make()
    WORK.write_text("MKS_HOSTNAM=w1\n")
    message = make(MKS_BOOTSTRAP_TOKEN=TOKEN.upper())
    assert "cluster.env.work: MKS_HOSTNAM is not a key; did you mean MKS_HOSTNAME?" in message
    assert "make's variables: MKS_BOOTSTRAP_TOKEN has a wrong value" in message
    assert TOKEN not in message.lower()
    assert clusterconfig.read(OUT) == NodeConfig()


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"MKS_CLUSTER_NAME": "a\nMKS_HOSTNAME=b"}, "not one line"),
        ({"MKS_CLUSTER_NAME": os.fsdecode(b"\xff")}, "UTF-8"),
        ({"MKS_HOST-NAME": "a"}, '"MKS_HOST-NAME" is no key'),
        ({"CLUSTER_ENV_WORK": "absent"}, "absent cannot be read"),
    ],
)
def test_what_cannot_be_a_setting_is_refused(make, variables, words):
    assert words in make(**variables)
    assert not OUT.exists()


def test_files_with_a_token_are_the_owners_alone(make, caplog):
    Path("mine").write_text(JOIN)
    assert make(CLUSTER_ENV_WORK="mine") == 0
    assert {file.stat().st_mode & 0o777 for file in (OUT, Path("mine"))} == {0o600}
    assert "will form a cluster of its own; to join, set MKS_CLUSTER_ROLE=worker" in caplog.text


def test_git_ignores_them_and_the_keys(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    (tmp_path / ".gitignore").write_bytes((sources.ROOT / ".gitignore").read_bytes())
    secret = ["out/cluster.env", "configs/cluster.env.work", "configs/w1.env", "build.env.work", "keys.json"]
    asked = ["git", "check-ignore", *secret, "build.env", "configs/cluster.env.default"]
    assert subprocess.check_output(asked, cwd=tmp_path, text=True).split() == secret


def test_a_value_stays_text_through_make(stackless_run):
    Path(".venv").symlink_to(sys.prefix)
    WORK.touch()
    command = ["make", "-f", sources.ROOT / "Makefile", "--old-file=venv", "cluster-config", f"CLUSTER_ENV_WORK={WORK}"]
    variables = os.environ | {"MKS_MGMT_IFACE": AWKWARD}
    subprocess.run([*command, f"MKS_CLUSTER_NAME={AWKWARD}"], env=variables, check=True)
    node = clusterconfig.read(OUT)
    assert (node.cluster_name, node.network.management_iface) == (AWKWARD, AWKWARD)
    assert not Path("ran").exists()
