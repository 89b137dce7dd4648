"""Who gets a release from port 7480, and what else a node listens on."""

import re

import pytest

from monok8s.model import names
from support.lab.repository import Repository, api_down, copy_repository
from support.lab.workstation import ROOT

pytestmark = pytest.mark.full
AS_THE_STACK = """
import sys
from monok8s.base import http
from monok8s.base import documents
from monok8s_pulumi.workstation import keys, stackcertificate
own = documents.decode(sys.stdin.read(), keys.StackKeys, "the keys")
with http.presenting(stackcertificate.context(own)):
    print(http.fetch(sys.argv[1]).decode())
"""


def open_ports(cluster, device):
    addresses = [line.split()[3] for line in cluster.ssh(device, "ss -Hltn").splitlines()]
    return {address.rpartition(":")[2] for address in addresses if not address.startswith(("127.", "[::1]"))}


def test_nodes_and_the_stack_get_a_release_and_no_one_else_does(cluster):
    documented = re.findall(r"^\| ([\d, ]+) \|", (ROOT / "docs/reference/host.md").read_text(), re.MULTILINE)
    for device in ("cp1", "w1"):
        assert {"22", "10250"} <= open_ports(cluster, device) <= set(", ".join(documented).split(", "))
    listener = re.search(r"pid=(\d+)", cluster.ssh("cp1", f"ss -Hltnp sport = {names.REPOSITORY_PORT}"))[1]
    assert cluster.ssh("cp1", f"ps -o user= -p {listener}") == "nobody"

    # A worker's learns the Nodes in another way than a control plane's.
    copy_repository(cluster, "cp1", "w1")
    keys = cluster.run("monok8s", "keys", "export")
    repositories = [Repository(cluster, device) for device in ("cp1", "w1")]
    for repository in repositories:
        assert repository.serves("cp1") and repository.serves("w1")
        manifest = f"{repository.url}/{repository.entry['url']}/{names.MANIFEST}"
        assert repository.entry["id"] in cluster.run(".venv/bin/python", "-c", AS_THE_STACK, manifest, stdin=keys)
        assert repository.answer_to_another_host() == 403
        assert [repository.answer_to_a_pod_on(node) for node in ("cp1", "w1")] == [403, 403]
    with api_down(cluster, "cp1"):
        for repository in repositories:
            assert repository.serves("cp1") and repository.serves("w1")
            assert repository.answer_to_another_host() == 503
