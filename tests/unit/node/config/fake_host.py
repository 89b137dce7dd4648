"""One port, one blank disk, kube-proxy and a bucket, for `fake.Node`. The lab's tests have the real ones."""

from monok8s.base import files, paths
from monok8s.cluster import kubeproxy, pod_network
from monok8s.config import confirmation
from monok8s.config.rules.changes import management_of
from monok8s.config.sections import kubeproxy as proxy_section
from monok8s.config.sections import links, management, volumes
from monok8s.etcd import s3
from monok8s.system import network
from monok8s.system.machine import own_config


class Host:
    def __init__(self, monkeypatch):
        self.proxy, self.formatted, self.neighbours = kubeproxy.KubeProxy(), 0, {"10.0.0.1"}
        for module, name, stand_in in (
            (confirmation, "require", lambda: None),
            (network, "move", lambda _, new: setattr(self, "management", management_of(new.config))),
            (network, "answers", lambda _, address: address in self.neighbours),
            (pod_network, "restore_routes", lambda _: None),
            (management, "succeeds", lambda *_: True),
            (links, "_live", lambda: {"eth0": {"flags": ["UP"], "mtu": self.mtu, "addr_info": []}}),
            (links, "_routes", set),
            (links, "run", self._ip),
            (links, "succeeds", self._ip),
            (volumes, "_set_immutable", lambda *_, on: None),
            (volumes.disks, "by_serial", lambda _: {"S1": {paths.DEV / "sda"}}),
            (volumes, "_find", lambda *_: paths.DEV / "sda"),
            (volumes, "_is_ours", lambda _: bool(self.formatted)),
            (volumes, "_require_erasable", lambda *_: None),
            (volumes, "_format", lambda *_: setattr(self, "formatted", self.formatted + 1)),
            (volumes, "_is_mounted", lambda name, _: name in self.mounted),
            (volumes, "_mount", lambda name, _: self.formatted and self.mounted.add(name)),
            (volumes, "_unmount", lambda point: self.mounted.discard(point.name)),
            (kubeproxy, "current", lambda: self.proxy),
            (kubeproxy, "put", lambda _, wanted: setattr(self, "proxy", wanted)),
            (proxy_section, "unready", lambda *_: None),
            (s3, "put", lambda *_: None),
        ):
            monkeypatch.setattr(module, name, stand_in)

    def _ip(self, *words):
        if "mtu" in words:
            self.mtu = int(words[words.index("mtu") + 1])

    def boot(self):
        files.write(paths.SYS / "class/net/eth0/mtu", "1500\n")
        self.mtu, self.mounted, self.management = 1500, set(), management_of(own_config())
