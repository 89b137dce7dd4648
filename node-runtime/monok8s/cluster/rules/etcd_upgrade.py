"""Which etcd a cluster of several members must run before its next minor."""

from collections.abc import Mapping

from monok8s.base.errors import Failure
from monok8s.cluster.rules.kubeadm import Object, etcd_version
from monok8s.model import minors
from monok8s.model.versions import Version

# By the series that is left.
_LOWEST_PATCH = {lowest.series: lowest for minor in minors.ALL if (lowest := minor.lowest_etcd_before)}


def require_ready(running: Mapping[str, Version], wanted: tuple[int, int]) -> None:
    """`running` is by member. Once one runs the wanted minor there is no way back, so the others may follow."""
    if any(version.series >= wanted for version in running.values()):
        return
    for name, version in sorted(running.items()):
        if version < (lowest := _LOWEST_PATCH.get(version.series, version)):
            raise Failure(
                f"{name} runs etcd {version.bare}, and several members need {lowest.bare} or later before "
                f"{wanted[0]}.{wanted[1]}; first upgrade with the version of Kubernetes left as it is"
            )


def require_member_ready(name: str, running: str, configured: Object, wanted: Object) -> None:
    """For a member in its trial, which has only its own tag and the ClusterConfiguration from before and after.

    The first member to commit writes its tag into the cluster's configuration.
    """
    tags = (cluster.get("etcd", {}).get("local", {}).get("imageTag", running) for cluster in (configured, wanted))
    theirs, new = map(etcd_version, tags)
    if theirs.series < new.series:
        require_ready({name: etcd_version(running)}, new.series)
