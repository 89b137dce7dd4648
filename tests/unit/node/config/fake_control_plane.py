"""kubeadm and the static pods, for `fake.Node`. tests/e2e/config/test_control_plane.py has the real ones."""

import yaml

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cluster import kubeadm
from monok8s.config import staticpods
from monok8s.config.rules.componentflags import PROGRAMS
from monok8s.etcd import client as etcd
from monok8s.etcd.rules.quorum import Member
from monok8s.kube.rules import staticpod

DEFAULTS = {"bind-address": "127.0.0.1", "profiling": "true"}


def _pod(program, part):
    """As with kubeadm, a flag replaces its default, and the probe follows the flags."""
    flags = DEFAULTS | {argument["name"]: argument["value"] for argument in part.get("extraArgs", ())}
    volumes = part.get("extraVolumes", ())
    container = {
        "command": [program, *(f"--{name}={value}" for name, value in flags.items())],
        "livenessProbe": {"httpGet": {"host": flags["bind-address"]}},
        "volumeMounts": [{"name": name, "mountPath": "/"} for name in ("pki", *(each["name"] for each in volumes))],
    } | ({"env": part["extraEnvs"]} if part.get("extraEnvs") else {})
    return {"spec": {"containers": [container], "volumes": [{"name": m["name"]} for m in container["volumeMounts"]]}}


def rendered(cluster):
    return {
        name: _pod(name, cluster[key]["local"] if key == "etcd" else cluster[key]) for key, name in PROGRAMS.items()
    }


class ControlPlane:
    def __init__(self, monkeypatch):
        self.cluster = {key: {} for key in PROGRAMS} | {"etcd": {"local": {"imageTag": "3.6.5-0"}}}
        self.restarted, self.members = [], [Member(name="monok8s", id="1", address="a", healthy=True)]
        for name in ("configuration_of_node", "live_configuration"):
            monkeypatch.setattr(kubeadm, name, lambda *_: self.cluster)
        monkeypatch.setattr(kubeadm, "upload_configuration", lambda _, cluster: setattr(self, "cluster", cluster))
        monkeypatch.setattr(kubeadm, "manifests", lambda _, cluster: rendered(cluster))
        monkeypatch.setattr(etcd, "members", lambda: self.members)
        monkeypatch.setattr(staticpods, "require_flags", lambda *_: None)
        monkeypatch.setattr(staticpods, "restart", self._restart)
        self.write_manifests()

    def write_manifests(self):
        """As an upgrade, a join or a restore does."""
        for program, pod in rendered(self.cluster).items():
            files.write(paths.MANIFESTS / f"{program}.yaml", yaml.safe_dump(pod), 0o600)

    def _restart(self, _, program, change, *, on_trial):
        change()
        self.restarted.append(program)
        if "bad" in self.flags(program).values():
            raise Failure(f"{program} exits")

    def pod(self, program):
        return yaml.safe_load((paths.MANIFESTS / f"{program}.yaml").read_text())

    def flags(self, program):
        return staticpod.flags(self.pod(program))

    def edit(self, program, flags):
        pod = staticpod.with_flags(self.pod(program), flags)
        files.write(paths.MANIFESTS / f"{program}.yaml", yaml.safe_dump(pod), 0o600)
