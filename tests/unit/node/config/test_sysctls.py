"""What is special to sysctls. test_sections.py has their trial, rollback and drift."""

import json

import pytest
from msgspec.structs import replace

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.config import nodespec
from monok8s.config.rules.spec import Update
from monok8s.config.sections import parse
from monok8s_pulumi.config.parse import parse_config
from monok8s_pulumi.resources.nodesettings import settings_of
from unit.node.config.fake import KERNEL, MACHINE, Node

LAB = MACHINE._replace(release=replace(MACHINE.release, board=replace(MACHINE.release.board, shared_kernel=True)))


def read(sysctls):
    return parse(f"host: {{sysctls: {sysctls}}}".encode(), "the file", MACHINE.release.version)


def apply(sysctls, machine=MACHINE):
    nodespec.apply(machine, Update(settings=read(sysctls)))


def live():
    return {path: (paths.SYSCTL / path).read_text().strip() for path in KERNEL}


@pytest.fixture
def node(monkeypatch, tmp_path):
    return Node(monkeypatch, tmp_path)


def test_values_and_names_are_read_as_people_write_them():
    given = '{a.b: true, a.c: 7, a.d: "010", a.e: "on", a.f: "1\\t2", a.g: "", net/ipv4/conf/eth0.20/rp_filter: -1}'
    values = {"a.b": "1", "a.c": "7", "a.d": "010", "a.e": "on", "a.f": "1 2", "a.g": ""}
    assert read(given).host == {"sysctls": values | {"net.ipv4.conf.eth0/20.rp_filter": "-1"}}


@pytest.mark.parametrize("sysctls", [{}, {"vm.max_map_count": 262144, "net/ipv4/tcp_syncookies": False}])
def test_a_stack_and_a_file_give_the_same_settings(sysctls):
    devices = {"cp1": {"role": "control-plane", "board": "lab"}}
    cluster = {"host": {"sysctls": sysctls}}
    stack = parse_config({"version": "1.34.3", "devices": json.dumps(devices), "cluster": json.dumps(cluster)})
    digest = settings_of(stack.cluster, stack.devices["cp1"]).digest
    assert (digest, bool(digest)) == (read(json.dumps(sysctls)).digest, bool(sysctls))


@pytest.mark.parametrize(
    ("sysctls", "words"),
    [
        *((f"{{'{name}': 1}}", "not a sysctl's name") for name in ("net/../x", "net.//.x", "/etc/x", "net.*.x")),
        ("{vm: {swappiness: 1}}", "write the whole name as one key"),
        ("{net.ipv4.ip_forward: 0}", "set by monok8s or the kubelet.*remove it"),
        ("{vm/overcommit_memory: 1}", "set by monok8s or the kubelet"),
        ("{a.b: 1, a/b: 2}", "two spellings"),
        ("{a.b: 1.10}", "put it in quotes"),
        ('{a.b: "1\\n2"}', "line break"),
    ],
)
def test_mistakes_are_refused(sysctls, words):
    with pytest.raises(Failure, match=words):
        read(sysctls)


def test_a_removed_key_gets_the_value_from_before_its_first_change(node):
    apply("{vm.max_map_count: 1, net.core.somaxconn: 2}")
    apply("{vm.max_map_count: 3, net.core.somaxconn: 2}")
    apply("{net.core.somaxconn: 2}")
    assert live() == KERNEL | {"net/core/somaxconn": "2"}
    nodespec.reset(MACHINE)
    assert live() == KERNEL


@pytest.mark.parametrize(
    ("name", "words"), [("vm.max_map_count", "shares its host's kernel"), ("net.core.absent", "no such setting")]
)
def test_a_node_refuses_what_it_cannot_set_and_changes_nothing(node, name, words):
    with pytest.raises(Failure, match=f"{name} cannot be set, since .*{words}"):
        apply(f"{{net.core.somaxconn: 2, {name}: 1}}", LAB)
    assert live() == KERNEL
    apply("{net.core.somaxconn: 2}", LAB)
    assert live() == KERNEL | {"net/core/somaxconn": "2"}


def test_a_boot_goes_on_without_a_sysctl_that_its_kernel_lacks(node):
    (extra := paths.SYSCTL / "net/core/extra").write_text("0\n")
    apply("{net.core.extra: 1, net.core.somaxconn: 2}")
    extra.unlink()
    node.boot()
    status = nodespec.status(MACHINE)
    assert (live()["net/core/somaxconn"], status.drift) == ("2", ())
    assert "net.core.extra cannot be set" in status.fault
