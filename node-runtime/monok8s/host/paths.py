"""Where things are on a node."""

from pathlib import Path

# In the slot.
RELEASE = Path("/usr/lib/monok8s/release.json")

# On the data partition.
CLUSTER_ENV = Path("/opt/monok8s/config/cluster.env")
RELEASE_KEY = Path("/opt/monok8s/config/release.pub")
HOLD = Path("/opt/monok8s/config/bootstrap.hold")
BOOTSTRAP_LOG = Path("/var/log/monok8s/bootstrap.log")
STATE = Path("/var/lib/monok8s")
JOURNAL = STATE / "journal.json"
MEMBERSHIP = STATE / "membership.json"
ROUTES = STATE / "routes.json"
HOP = STATE / "hop"
DEPOT = Path("/var/lib/monok8s-depot")
KUBERNETES = Path("/etc/kubernetes")
MANIFESTS = KUBERNETES / "manifests"
ADMIN_CONF = KUBERNETES / "admin.conf"
KUBELET_CONF = KUBERNETES / "kubelet.conf"
KUBELET = Path("/var/lib/kubelet")
ETCD = Path("/var/lib/etcd")
CNI_CONFIG = Path("/etc/cni/net.d/10-monok8s.conflist")

# Gone at the next boot.
RUN = Path("/run/monok8s")
SLOT = RUN / "slot"
ENROLMENT = RUN / "enrolment.json"
BOOTSTRAPPED = RUN / "bootstrapped"
LAST_FAILURE = RUN / "last-failure"
AGENT_SEEN = RUN / "agent-seen"
GATE_PASSED = RUN / "deadline/passed"
INSTALLER = RUN / "installer"
DISK = Path("/dev/monok8s/disk")
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
