from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s.model.versions import ReleaseId
from monok8s_pulumi.workstation.keys import StackKeys

KEYS = StackKeys(
    stack_id="0123456789abcdef",
    # The secret of RFC 8032's first test vector.
    access_seed=bytes.fromhex("9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60"),
    release_seed=b"r" * 32,
    host_seed=b"h" * 32,
)
OLD, NEW = "v1.33.4+00000000", "v1.34.3+11111111"


class Clock:
    """Stands in for the `time` module of the code under test."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < 24 * 3600, "it would wait for ever"


def node(name, release=NEW, **fields):
    release = ReleaseId.parse(release)
    usual = {"labels": {names.NODE_CONTROL_LABEL: "true"}, "kubelet_version": str(release.version)}
    return Node(name=name, release=release, **usual | fields)
