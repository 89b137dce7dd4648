"""Reads cluster.env and build.env files, and adds their settings to a stack's configuration file."""

import json
import logging
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.standalone import buildenv, clusterconfig, importing, layers

log = logging.getLogger(__name__)
_CONFIG = re.compile(r"^config: *(?:\{\} *)?(#.*)?\n(?=(?:\s*#.*\n|\s*\n)*( *))", re.MULTILINE)


def read(paths: Sequence[Path], options: buildenv.Settings) -> importing.Imported:
    nodes: dict[str, NodeConfig] = {}
    builds = []
    for file in paths:
        settings = layers.of_file(file)
        if any(key.startswith("MKS_") for key in settings):
            nodes[str(file)] = clusterconfig.read(file)
        elif settings:
            builds.append(settings)
        else:
            raise Failure(f"{file} sets nothing; leave it out")
    if not nodes:
        raise Failure("no file has an MKS_ key; name each device's cluster.env")
    return importing.convert(nodes, buildenv.merged(*builds, options))


def prefixed(stack: Stack, config: Mapping[str, Any]) -> dict[str, Any]:
    """Puts the project's name before each key, as a stack file has it."""
    project = stack.project_name if (stack.project / "Pulumi.yaml").exists() else "monok8s"
    return {f"{project}:{key}": value for key, value in config.items()}


def as_yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=120)


def with_config(text: str, config: Mapping[str, Any]) -> str | None:
    """Adds keys to a stack file's text, keeping its comments and salt. None if its layout does not allow that."""
    text = text.replace("\r\n", "\n").strip("\n") + "\n" if text.strip() not in ("", "{}") else ""
    before = yaml.safe_load(text) or {}
    if found := _CONFIG.search(text):
        heading = f"config: {found[1] or ''}".rstrip()
        added = textwrap.indent(as_yaml(config), found[2] or "  ")
        text = f"{text[: found.start()]}{heading}\n{added}{text[found.end() :]}"
    elif "config" in before:
        return None
    else:
        text += as_yaml({"config": config})
    return text if yaml.safe_load(text) == before | {"config": {**(before.get("config") or {}), **config}} else None


def store(stack: Stack, imported: importing.Imported) -> None:
    file, config = stack.project / f"Pulumi.{stack.name}.yaml", prefixed(stack, imported.config)
    present = json.loads(stack.pulumi("config", "--json"))
    if taken := [key for key in (*config, *prefixed(stack, imported.secrets)) if key in present]:
        raise Failure(
            f"the stack {stack.name} already has {', '.join(taken)}; import into one from `pulumi stack init`"
        )
    if (text := with_config(documents.as_text(file.read_bytes()) if file.exists() else "", config)) is None:
        raise Failure(f"{file} has its `config` on one line; write it as a block, or leave --stack out and paste")
    files.write(file, text, file.stat().st_mode & 0o777 if file.exists() else 0o644)
    for key, secret in imported.secrets.items():
        stack.pulumi("config", "set", "--secret", key, stdin=secret.encode())
    log.info("wrote %s. If `monok8s flash` installed the devices, run `monok8s keys import` before `pulumi up`", file)
