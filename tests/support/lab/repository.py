"""Asking a lab's release repository as a node, a pod or another host would."""

import json
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from monok8s.base import paths
from monok8s.model import names
from support.lab.cluster import apply
from support.lab.workstation import IMAGE, eventually

# With the node's own code, which 3631a2f keeps elsewhere.
_ON_NODE = """
import sys
try:
    from monok8s.base.http import part
    from monok8s.release.rules.chunks import Span
except ModuleNotFoundError:
    from monok8s.host.transfer import Span, part
print(b"".join(part(sys.argv[1], Span(0, 4))).hex())
"""
_IN_POD = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1], int(sys.argv[2]), timeout=20)
connection.request("HEAD", sys.argv[3])
print(connection.getresponse().status)
"""
_ZSTD = "28b52ffd"


class Repository:
    """That of one device, and the root of the last release in it."""

    def __init__(self, workstation, device):
        self._workstation, self.address = workstation, workstation.nodes()[device]["status"]["addresses"][0]["address"]
        self.entry = json.loads(workstation.ssh(device, "ctl depot list"))["releases"][-1]
        self.path = f"/{self.entry['url']}/root.img.zst"
        self.url = f"http://{self.address}:{names.REPOSITORY_PORT}"

    def serves(self, device):
        command = ("monok8s", "ssh", device, "--", "python3", "-", self.url + self.path)
        return self._workstation.run(*command, stdin=_ON_NODE).strip() == _ZSTD

    def answer_to_another_host(self):
        """The workstation is on the lab's link."""
        with closing(HTTPConnection(self.address, names.REPOSITORY_PORT, timeout=20)) as connection:
            connection.request("HEAD", self.path)
            return connection.getresponse().status

    def answer_to_a_pod_on(self, node):
        name = f"stranger-{node}"
        container = {"name": name, "image": IMAGE, "imagePullPolicy": "Never", "command": ["busybox", "sleep", "inf"]}
        spec = {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [container]}
        apply(self._workstation, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
        self._workstation.run("kubectl", "wait", "--for=condition=Ready", "--timeout=120s", f"pod/{name}")
        ask = ("python3", "-c", _IN_POD, self.address, str(names.REPOSITORY_PORT), self.path)
        status = int(self._workstation.run("kubectl", "exec", name, "--", *ask))
        self._workstation.run("kubectl", "delete", "pod", name)
        return status


def copy_repository(workstation, source, target):
    """Makes the target serve what the source does."""
    pack, unpack = f"tar -c -C / {paths.REPOSITORY.relative_to('/')}", "tar -x -C / && ctl depot list"
    copy = f"monok8s ssh {source} -- '{pack}' | monok8s ssh {target} -- '{unpack}'"
    workstation.run("bash", "-o", "pipefail", "-c", copy)
    eventually(lambda: workstation.ssh(target, f"ss -Hltn sport = {names.REPOSITORY_PORT}"), f"{target} listens")


@contextmanager
def api_down(workstation, device):
    """The repository is restarted meanwhile, so that it has only what it saved."""
    manifest, aside = paths.MANIFESTS / "kube-apiserver.yaml", paths.RUN / "kube-apiserver.yaml"
    workstation.ssh(device, f"mv {manifest} {aside}")
    try:
        eventually(lambda: not workstation.ssh(device, f"ss -Hltn sport = {names.API_PORT}"), "the API is down")
        workstation.ssh(device, "rc-service depot restart")
        eventually(lambda: workstation.ssh(device, f"ss -Hltn sport = {names.REPOSITORY_PORT}"), f"{device} listens")
        yield
    finally:
        workstation.ssh(device, f"mv {aside} {manifest}")
    eventually(workstation.nodes, "the API is back")
