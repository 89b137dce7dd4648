"""Where things are on a node."""

from pathlib import Path

# In the slot.
RELEASE = Path("/usr/lib/monok8s/release.json")
MIGRATIONS = Path("/usr/lib/monok8s/migrations")
# In the installer too. Seconds since 1970.
BUILT = Path("/usr/lib/monok8s/built")
# In the installer alone.
INSTALLER_BOARD = Path("/usr/lib/monok8s/board.json")

# On the data partition. Each must also be listed in datafiles.py.
CLUSTER_ENV = Path("/opt/monok8s/config/cluster.env")
RELEASE_KEY = Path("/opt/monok8s/config/release.pub")
HOLD = Path("/opt/monok8s/config/bootstrap.hold")
# While it exists the node keeps out of the cluster that its stack has removed it from.
RETIRED = Path("/opt/monok8s/config/retired")
BACKUP_SCHEDULE = Path("/opt/monok8s/config/backups.json")
AUTHORIZED_KEYS = Path("/data/ssh/authorized_keys")
HOST_KEY = Path("/data/ssh/host_key")
MACHINE_ID = Path("/data/machine-id")
DATA_FORMAT = Path("/data/format")
# A second copy of each file that could not be made again, under its whole path.
COPIES = Path("/data/copies")
# Files that have been repaired, as they were found.
DAMAGED = Path("/data/damaged")
PAUSE_AT = Path("/opt/monok8s/config/pause-at")
LOGS = Path("/var/log/monok8s")
BOOTSTRAP_LOG = LOGS / "bootstrap.log"
# The initramfs moves the last boot's logs to the first if it finds the second, which it leaves in a trial.
TRIAL_LOGS = LOGS / "trial"
ON_TRIAL = LOGS / "on-trial"
POD_LOGS = Path("/var/log/pods")
STATE = Path("/var/lib/monok8s")
JOURNAL = STATE / "journal.json"
MEMBERSHIP = STATE / "membership.json"
ROUTES = STATE / "routes.json"
# While it exists, a boot keeps pods off the network until the agent has read the NetworkPolicies.
HAS_POLICIES = STATE / "has-network-policies"
LOADED_IMAGES = STATE / "images.json"
SAVED_TIME = STATE / "time"
CONTROL_PLANES = STATE / "control-planes.json"
KNOWN_NODES = STATE / "known-nodes.json"
RESTORE = STATE / "restore"
UPGRADE_DIRECTORY = STATE / "hop"
SAVED_CONFIGURATION = UPGRADE_DIRECTORY / "cluster-configuration.yaml"
SEVERAL_MEMBERS = UPGRADE_DIRECTORY / "several-members"
# Every other member already runs a later minor of etcd.
LAST_MEMBER = UPGRADE_DIRECTORY / "last-member"
NEW_ETCD_MINOR = UPGRADE_DIRECTORY / "new-etcd-minor"
REPOSITORY = Path("/var/lib/monok8s-depot")
BACKUPS = Path("/var/lib/monok8s-backups")
# The latest snapshot, encrypted. The release repository serves it.
SEALED = Path("/var/lib/monok8s-sealed")
VOLUMES = Path("/var/mnt")
# The initramfs mounts /data/local-path there.
LOCAL_PATH = Path("/opt/local-path-provisioner")
IMAGE_TRANSFER = Path("/var/tmp/monok8s-image")
DOWNLOADS = Path("/var/tmp/monok8s-download")
KUBERNETES = Path("/etc/kubernetes")
PKI = KUBERNETES / "pki"
ENCRYPTION = PKI / "monok8s-encryption.yaml"
MANIFESTS = KUBERNETES / "manifests"
ADMIN_CONF = KUBERNETES / "admin.conf"
KUBELET_CONF = KUBERNETES / "kubelet.conf"
# Here, so that a rollback takes it back together with the files that the migrations changed.
MIGRATIONS_DONE = KUBERNETES / "monok8s-migrations.json"
# What a trial of the control plane's settings has replaced.
SETTINGS_UNDO = KUBERNETES / "monok8s-undo.json"
KUBE_PROXY_UNDO = KUBERNETES / "monok8s-kube-proxy-undo.json"
KUBELET = Path("/var/lib/kubelet")
KUBELET_CLIENT = KUBELET / "pki/kubelet-client-current.pem"
KUBELET_SERVER = KUBELET / "pki/kubelet.crt"
KUBELET_SIGNED_SERVER = KUBELET / "pki/kubelet-server-current.pem"
ETCD = Path("/var/lib/etcd")
CNI_CONFIG = Path("/etc/cni/net.d/10-monok8s.conflist")
CNI_PLUGINS = Path("/opt/cni/bin")

# Gone at the next boot.
RUN = Path("/run/monok8s")
SLOT = RUN / "slot"
ENROLMENT = RUN / "enrolment.json"
BOOTSTRAPPED = RUN / "bootstrapped"
BOOTSTRAP_LOCK = RUN / "bootstrap.lock"
INIT_REPORT = RUN / "init-report.json"
# While it exists, the agent starts no node upgrade.
CONTROL_GATE = RUN / "control-gate"
FAILURE_COUNT = RUN / "failure-count"
LAST_FAILURE = RUN / "last-failure"
UPGRADE_LOCK = RUN / "hop.lock"
# The API server has not been started since its EncryptionConfiguration changed.
ENCRYPTION_UNLOADED = RUN / "encryption-unloaded"
# A change of the network waits for a workstation.
UNCONFIRMED = RUN / "unconfirmed"
BACKUP_LOCK = RUN / "backup.lock"
# What a step is waiting for, for as long as it does.
WAITING = RUN / "waiting"
# What the chores last failed at, a file for each.
TASK_FAULTS = RUN / "chores"
# The shutdown that follows is a reboot.
REBOOTING = RUN / "rebooting"
COPIES_LOCK = RUN / "copies.lock"
DATA_CHECKED = RUN / "data-checked"
NOTICES = RUN / "notices"
PAUSED = RUN / "paused"
AGENT_SEEN = RUN / "agent-seen"
POLICIES_READ = RUN / "network-policies-read"
ROLES_UPGRADED = RUN / "roles-upgraded"
GATE_PASSED = RUN / "deadline/passed"
# The kernel's name for the disk that this system started from.
DISK_NAME = RUN / "disk"
INSTALLER = RUN / "installer"
INSTALLER_SERIAL = RUN / "serial"
RESCUE = RUN / "rescue"
# The installer has written the disk, or found that it holds the device.
INSTALLED = RUN / "installed"
CLOCK_CHECKED = RUN / "clock-checked"
ETC_MACHINE_ID = Path("/etc/machine-id")
SHADOW = Path("/etc/shadow")
CHRONY_CONF = Path("/etc/chrony/chrony.conf")
ROOT = Path("/")
SYS = Path("/sys")
SYSCTL = Path("/proc/sys")
CMDLINE = Path("/proc/cmdline")
DEV = Path("/dev")
DISK = Path("/dev/monok8s/disk")
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
