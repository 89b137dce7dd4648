"""Three control planes of a released commit get their Secrets encrypted. The tests run in this order."""

import base64
import json

import pytest

from support.lab import restores
from support.lab.cluster import eventually_runs
from support.lab.workstation import ROOT, eventually, lab
from support.recorded import released_source

pytestmark = pytest.mark.full
VERSION, PLANES = "v1.33.4", ("cp1", "cp2", "cp3")
PLANE = {"role": "control-plane", "board": "lab"}
# The node and the words at which `pulumi` is killed, and that node loses its power.
CUTS = (
    ("cp1", "cp1: storing the keys"),
    ("cp1", "cp1: adding the keys to kubeadm-config"),
    ("cp2", "cp2: restarting kube-apiserver"),
    ("cp1", "cp1: storing the keys, to encrypt"),
    ("cp3", "cp3: storing the keys, to encrypt"),
    ("cp1", "cp1: encrypting"),
    ("cp2", "cp2: clearing etcd's log"),
)


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "encryption", VERSION.removeprefix("v"))


def add_secret(workstation, server):
    """Through one API server, since each may write in another form."""
    name = f"s{len(workstation.secrets)}"
    create = ("kubectl", "create", "secret", "generic", name, f"--from-literal=word=precious-{name}", server)
    workstation.run(*create)
    workstation.secrets.add(name)


def assert_all_are_read(workstation):
    servers = [f"--server=https://{address}:6443" for address in workstation.addresses]
    for server in servers:
        eventually(lambda s=server: not workstation.attempt("kubectl", "get", "--raw=/readyz", s).returncode, server)
        add_secret(workstation, server)
    for server in servers:
        listed = json.loads(workstation.run("kubectl", "get", "secrets", "--output=json", server))["items"]
        words = {item["metadata"]["name"]: base64.b64decode(item["data"]["word"]).decode() for item in listed}
        assert words == {name: f"precious-{name}" for name in workstation.secrets}


def assert_none_is_stored(workstation):
    assert [plane for plane in PLANES if restores.holds(workstation, plane, "precious-")] == []


def test_the_release_stores_secrets_in_the_clear(workstation, tmp_path_factory):
    workstation.check_out(released_source("3631a2f", tmp_path_factory.mktemp("source")))
    workstation.configure(cluster={"virtualIP": "10.213.78.100"}, devices={"w1": None, "cp2": PLANE, "cp3": PLANE})
    workstation.make("up")
    workstation.secrets = set()
    workstation.addresses = [node["status"]["addresses"][0]["address"] for node in workstation.nodes().values()]
    assert_all_are_read(workstation)
    assert restores.holds(workstation, "cp2", "precious-")


def test_every_secret_stays_readable_whichever_step_is_cut_short(workstation):
    workstation.check_out(ROOT)
    workstation.make("setup")
    workstation.activate()
    workstation.configure(upgrade={"flashProfile": "fast"})
    assert "Secrets will be encrypted at rest" in workstation.preview()
    for plane, words in CUTS:
        workstation.kill_up_at(words)
        restores.power_cycle(workstation, plane)
        workstation.attempt("pulumi", "cancel", "--yes")
        assert_all_are_read(workstation)
    assert "Secrets are encrypted at rest" in workstation.up()
    assert_all_are_read(workstation)
    assert_none_is_stored(workstation)
    assert workstation.changes() == {}


def test_the_fallback_slot_reads_and_encrypts_them(workstation):
    workstation.configure(upgrade={"paused": True})
    workstation.up()
    workstation.run("monok8s", "ssh", "cp3", "--", "python3", "-", stdin=restores.MARK_B_BAD)
    restores.power_cycle(workstation, "cp3")
    eventually_runs(workstation, VERSION, cp1="B", cp2="B", cp3="A")
    assert_all_are_read(workstation)
    assert_none_is_stored(workstation)


def test_a_restore_onto_blank_disks_reads_them(workstation):
    workstation.run("monok8s", "backup", "encrypted.backup")
    restores.blank(workstation, *PLANES)
    workstation.logged("monok8s", "restore", "encrypted.backup")
    assert_all_are_read(workstation)
    assert_none_is_stored(workstation)
