"""Checks that an etcd cluster of several members runs a patch from which its next minor is safe."""

from collections.abc import Mapping

from monok8s.base.errors import Failure
from monok8s.cluster.rules.kubeadm import Object, etcd_version
from monok8s.model import minors
from monok8s.model.versions import Version

# By the series that is left.
_LOWEST_PATCH = {lowest.series: lowest for minor in minors.ALL if (lowest := minor.lowest_etcd_before)}


def require_ready(running: Mapping[str, Version], wanted: tuple[int, int]) -> None:
    """Raises if a member in `running` is too old. Once one runs the wanted minor, the others may follow."""
    if any(version.series >= wanted for version in running.values()):
        return
    for name, version in sorted(running.items()):
        if version < (lowest := _LOWEST_PATCH.get(version.series, version)):
            raise Failure(
                f"{name} runs etcd {version.bare}, and several members need {lowest.bare} or later before "
                f"{wanted[0]}.{wanted[1]}; first upgrade with the version of Kubernetes left as it is"
            )


def require_member_ready(name: str, running: str, configured: Object, wanted: Object) -> None:
    """The same check during a trial, from the member's own tag and the ClusterConfiguration before and after.

    The first member to commit writes its tag into the cluster's configuration.
    """
    tags = (cluster.get("etcd", {}).get("local", {}).get("imageTag", running) for cluster in (configured, wanted))
    theirs, new = map(etcd_version, tags)
    if theirs.series < new.series:
        require_ready({name: etcd_version(running)}, new.series)
