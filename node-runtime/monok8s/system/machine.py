"""This node's configuration, release, slot and boot id."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from monok8s.base import documents, envfile, files, paths
from monok8s.base.errors import Failure
from monok8s.model import clusterenv, configdocument
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.system import ports


def own_release() -> ReleaseInfo:
    if release := files.load(paths.RELEASE, ReleaseInfo):
        return release
    raise Failure("this is not a monok8s node; run the command there, with `monok8s ssh NAME -- ctl ...`")


def own_config(env_file: Path | None = None) -> NodeConfig:
    """Reads this node's stored configuration. A pod passes the path at which it has the file mounted."""
    env_file = env_file or paths.CLUSTER_ENV
    return clusterenv.parse_stored(files.head(env_file, clusterenv.MAX_SIZE), str(env_file))


def ignored_keys() -> list[str]:
    try:
        return clusterenv.ignored(files.head(paths.CLUSTER_ENV, clusterenv.MAX_SIZE), str(paths.CLUSTER_ENV))
    except (Failure, OSError):
        return []


def change_cluster_env(values: Mapping[str, str]) -> None:
    if values:
        content = envfile.text(files.head(paths.CLUSTER_ENV, envfile.MAX_SIZE), str(paths.CLUSTER_ENV))
        files.write(paths.CLUSTER_ENV, envfile.merge(content, values), 0o600)


def _this_boot() -> tuple[Slot, str]:
    return Slot(paths.SLOT.read_text().strip()), paths.BOOT_ID.read_text().strip()


class Machine(NamedTuple):
    config: NodeConfig
    release: ReleaseInfo
    slot: Slot
    boot_id: str

    @classmethod
    def this(cls, env_file: Path | None = None, *, monoks_config: Path | None = None) -> Self:
        release = own_release()
        if monoks_config:
            config = configdocument.parse(files.head(monoks_config, documents.MAX_YAML), str(monoks_config))
        elif env_file:
            config = clusterenv.parse(files.head(env_file, clusterenv.MAX_SIZE), str(env_file))
        else:
            config = own_config()
        return cls(config, release, *_this_boot())

    @classmethod
    def unconfigured(cls) -> Self:
        """With the default configuration, for what must work even when cluster.env cannot be read."""
        return cls(NodeConfig(), own_release(), *_this_boot())

    @property
    def interface(self) -> str:
        return ports.name_of(self.config.network.management_iface) or self.release.board.interface
