"""Makes a device's cluster.env from the defaults, the user's work file and MKS_ variables."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

from monok8s.base import envfile, files
from monok8s.base.errors import Failure
from monok8s.base.schema import quoted
from monok8s.model import clusterenv
from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.standalone import layers
from monok8s_pulumi.standalone.layers import Setting
from monok8s_pulumi.workstation import sources

log = logging.getLogger(__name__)
DEFAULTS = sources.ROOT / "configs/cluster.env.default"
WORK = sources.WORK / "configs/cluster.env.work"
SECRETS = ("MKS_BOOTSTRAP_TOKEN", "MKS_CONTROL_PLANE_CERT_KEY", "MKS_CONSOLE_PASSWORD_HASH")
_MERGED = "cluster.env"


def read(file: Path) -> NodeConfig:
    return clusterenv.parse(layers.content(file), str(file))


def _work(variables: Mapping[str, str]) -> dict[str, Setting]:
    named = variables.get("CLUSTER_ENV_WORK")
    file = Path(named) if named else WORK
    settings = layers.of_file(file) if named else layers.if_present(file)
    if any(settings[key].value for key in SECRETS if key in settings) and file.stat().st_mode & 0o077:
        file.chmod(0o600)
        log.info("%s holds a secret, and is now readable by you alone", file)
    return settings


def overrides(variables: Mapping[str, str]) -> dict[str, Setting]:
    own = {key: value for key, value in variables.items() if key.upper().startswith("MKS_")}
    for key, value in own.items():
        if not key.isidentifier() or re.search("[\r\n\ud800-\udfff]", value):
            raise Failure(
                f"{layers.VARIABLES}: {quoted(key)} is no key, or its value is not one line of UTF-8; correct it"
            )
    return _work(variables) | layers.of(own, layers.VARIABLES)


def _checked(text: str, settings: Mapping[str, Setting]) -> NodeConfig:
    """Nobody has seen the merged text, so a mistake is named by its layer instead of its line."""

    def origin(found: re.Match[str]) -> str:
        key = text.split("\n")[int(found[1]) - 1].partition("=")[0]
        return settings[key].origin if key in settings else str(DEFAULTS)

    try:
        return clusterenv.parse(text.encode(), _MERGED)
    except Failure as failure:
        raise Failure(re.sub(rf"(?m)^{re.escape(_MERGED)}, line (\d+)", origin, str(failure))) from None


def doubt(node: NodeConfig) -> str:
    """Of settings that are valid, and seldom what was meant."""
    if node.is_control_plane and node.init_control_plane and node.bootstrap_token:
        return "it has a join token, but will form a cluster of its own; to join, set MKS_CLUSTER_ROLE=worker"
    if not node.bootstrap_token and not (node.is_control_plane and node.init_control_plane):
        return "it has no join token, and will wait for one; `monok8s join-token` makes it"
    return ""


def write(output: Path, settings: Mapping[str, Setting]) -> NodeConfig:
    defaults = envfile.text(layers.content(DEFAULTS), str(DEFAULTS))
    text = envfile.merge(defaults, {key: setting.value for key, setting in settings.items()})
    node = _checked(text, settings)
    files.write(output, text, 0o600)
    return node
