"""`monok8s make`: runs the Makefile's targets that need no stack. make passes its variables in the environment."""

import logging
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s_pulumi.build import aptproxy, emulation, export, pruning
from monok8s_pulumi.build.boot import loaders
from monok8s_pulumi.cli import release
from monok8s_pulumi.cli.commands import Commands
from monok8s_pulumi.config.options import option
from monok8s_pulumi.config.rules import building
from monok8s_pulumi.standalone import buildenv, clusterconfig
from monok8s_pulumi.standalone.layers import Setting
from monok8s_pulumi.workstation import boards

log = logging.getLogger(__name__)


def _settings() -> buildenv.Settings:
    return buildenv.read(buildenv.of_variables(os.environ))


def _cluster_env(settings: dict[str, Setting]) -> None:
    node = clusterconfig.write(output := release.OUT / "cluster.env", settings)
    print(f"{output}: the {node.cluster_role} {node.name} at {node.network.management_cidr}")
    if warning := clusterconfig.doubt(node):
        log.warning("%s: %s", node.name, warning)


def _cluster_config() -> None:
    _cluster_env(clusterconfig.overrides(os.environ))
    _warn_of_unused(buildenv.of_variables(os.environ), "ALPINE_HOSTNAME")


def _cluster_defconfig() -> None:
    _cluster_env({})
    if given := sorted(key for key in os.environ if key.upper().startswith("MKS_")):
        log.warning("these are the defaults alone; `make cluster-config` takes %s", ", ".join(given))


def _warn_of_unused(settings: buildenv.Settings, *keys: str) -> None:
    """Warns that these keys, and any unknown ones, have no effect."""
    for notice in buildenv.notices(
        {key: it for key, it in settings.items() if key in keys or key not in buildenv.KEYS}
    ):
        log.warning("%s", notice)


def _tools(loader: loaders.Tools) -> None:
    settings = _settings()
    _warn_of_unused(settings, "UBOOT_VERSION")
    directory = boards.find(buildenv.board(settings))
    aptproxy.use(option("APT_PROXY", buildenv.value(settings, "APT_PROXY"), building.apt_proxy))
    emulation.require(directory.board.architecture)
    export.write_tools(loader, directory, out := release.OUT / loader.TOOLS)
    print(f"{' and '.join(loader.PROGRAMS)} for {directory.board.architecture} are in {out}/")


def _exec(*command: str, **options: str) -> NoReturn:
    """Replaces this process with another `monok8s` command, taking each option from its key in build.env."""
    settings = _settings()
    _warn_of_unused(settings)
    given = [
        f"--{name.replace('_', '-')}={buildenv.value(settings, key)}"
        for name, key in options.items()
        if key in settings
    ]
    os.execv(sys.argv[0], [sys.argv[0], *command, *given])


def _agent(action: str) -> None:
    if action == "push" and "IMAGE_REPOSITORY" not in _settings():
        raise Failure("IMAGE_REPOSITORY is not set; give it to make, or put it in build.env.work")
    _exec("node-control", action, repository="IMAGE_REPOSITORY", tag="TAG", apt_proxy="APT_PROXY")


def _vpp() -> None:
    raise Failure("monok8s has no build of the VPP image; give the pod one of your own, as docs/how-to/run-vpp.md says")


def _dockerclean() -> None:
    removed, kept = pruning.images()
    print(f"Removed {len(removed)} images." + (f" A container uses {', '.join(kept)}." if kept else ""))
    print("The engine's build cache may hold other projects' too; `docker builder prune` empties it.")


TARGETS: dict[str, Callable[[], object]] = {
    "cluster-config": _cluster_config,
    "cluster-defconfig": _cluster_defconfig,
    "release": lambda: release.build(*release.plan(_settings())),
    **{loader.TOOLS: partial(_tools, loader) for loader in loaders.WITH_TOOLS},
    "build-agent": lambda: _agent("build"),
    "push-agent": lambda: _agent("push"),
    "vpp": _vpp,
    "dockerclean": _dockerclean,
    "pkgclean": lambda: print(f"Removed {pruning.packages() // MIB} MiB of downloads and built releases."),
}


def add_to(top: Commands) -> None:
    command = top.add_parser("make", help="for make: run one of its targets")
    command.add_argument("target", choices=TARGETS)
    command.set_defaults(action=lambda arguments: TARGETS[arguments.target]())
