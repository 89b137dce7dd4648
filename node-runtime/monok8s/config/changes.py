"""`ctl configure`: puts a profile in force. The Node's taints are not a kubelet's to change, and so are the stack's."""

from monok8s.base import files, paths
from monok8s.base.retry import wait
from monok8s.cluster import node
from monok8s.config import console, nodespec, poddns, rendering
from monok8s.config.rules.changes import Profile, with_profile
from monok8s.hardware import clock
from monok8s.kube import kubectl
from monok8s.model import clusterenv
from monok8s.system import services
from monok8s.system.machine import Machine, change_cluster_env


def _label(before: Machine, after: Machine) -> None:
    if dropped := [f"{key}-" for key in before.config.node_labels.keys() - after.config.node_labels.keys()]:
        kubectl.as_node("label", "node", after.config.name, *dropped)
    node.describe(after)


def apply(before: Machine, profile: Profile) -> None:
    """cluster.env comes last, since it is how a run after one that was cut short knows what is left to do."""
    after = before._replace(config=with_profile(before.config, profile))
    wait(lambda: _label(before, after), 120, interval=2)
    own = paths.AUTHORIZED_KEYS.read_text().splitlines()[0]
    files.write(paths.AUTHORIZED_KEYS, "".join(f"{key}\n" for key in (own, *profile.authorized_keys)), 0o600)
    if after.config.is_control_plane:
        files.save(paths.BACKUP_SCHEDULE, profile.backups)
    console.set_password(after)
    rendering.set_resolver(after)
    if before.config.network.dns_nameservers != profile.dns:
        # LocalDNS takes its upstreams from the node's name servers.
        nodespec.bring_up(after)
        wait(lambda: poddns.follow(after, rendering.RESOLV_CONF.read_text()), 120, interval=2)
    if before.config.network.ntp_servers != profile.ntp:
        services.stop("chrony")
        clock.start_sync(after)
    change_cluster_env(clusterenv.differences(before.config, after.config))
