"""`monok8s import-env`: moves a fleet's cluster.env files and its build.env into a stack."""

import json
import logging
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.cli import release
from monok8s_pulumi.cli.commands import Arguments, Commands
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.standalone import buildenv, clusterconfig, importing, layers

log = logging.getLogger(__name__)
_CONFIG = re.compile(r"^config: *(?:\{\} *)?(#.*)?\n(?=(?:\s*#.*\n|\s*\n)*( *))", re.MULTILINE)


def _read(arguments: Arguments) -> importing.Imported:
    nodes: dict[str, NodeConfig] = {}
    builds = []
    for file in arguments.files:
        settings = layers.of_file(file)
        if any(key.startswith("MKS_") for key in settings):
            nodes[str(file)] = clusterconfig.read(file)
        elif settings:
            builds.append(settings)
        else:
            raise Failure(f"{file} sets nothing; leave it out")
    if not nodes:
        raise Failure("no file has an MKS_ key; name each device's cluster.env")
    return importing.convert(nodes, buildenv.merged(*builds, release.options_of(arguments)))


def _prefixed(stack: Stack, config: Mapping[str, Any]) -> dict[str, Any]:
    project = stack.project_name if (stack.project / "Pulumi.yaml").exists() else "monok8s"
    return {f"{project}:{key}": value for key, value in config.items()}


def _as_yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=120)


def with_config(text: str, config: Mapping[str, Any]) -> str | None:
    """A stack's file with more keys, and its comments and salt as they were. None if its layout does not allow it."""
    text = text.replace("\r\n", "\n").strip("\n") + "\n" if text.strip() not in ("", "{}") else ""
    before = yaml.safe_load(text) or {}
    if found := _CONFIG.search(text):
        heading = f"config: {found[1] or ''}".rstrip()
        added = textwrap.indent(_as_yaml(config), found[2] or "  ")
        text = f"{text[: found.start()]}{heading}\n{added}{text[found.end() :]}"
    elif "config" in before:
        return None
    else:
        text += _as_yaml({"config": config})
    return text if yaml.safe_load(text) == before | {"config": {**(before.get("config") or {}), **config}} else None


def _store(stack: Stack, imported: importing.Imported) -> None:
    file, config = stack.project / f"Pulumi.{stack.name}.yaml", _prefixed(stack, imported.config)
    present = json.loads(stack.pulumi("config", "--json"))
    if taken := [key for key in (*config, *_prefixed(stack, imported.secrets)) if key in present]:
        raise Failure(
            f"the stack {stack.name} already has {', '.join(taken)}; import into one from `pulumi stack init`"
        )
    if (text := with_config(documents.as_text(file.read_bytes()) if file.exists() else "", config)) is None:
        raise Failure(f"{file} has its `config` on one line; write it as a block, or leave --stack out and paste")
    files.write(file, text, file.stat().st_mode & 0o777 if file.exists() else 0o644)
    for key, secret in imported.secrets.items():
        stack.pulumi("config", "set", "--secret", key, stdin=secret.encode())
    log.info("wrote %s. If `monok8s flash` installed the devices, run `monok8s keys import` before `pulumi up`", file)


def _import(arguments: Arguments) -> None:
    stack, imported = Stack(arguments.stack), _read(arguments)
    for note in imported.notes:
        log.warning("%s", note)
    if arguments.stack:
        _store(stack, imported)
        return
    print(_as_yaml({"config": _prefixed(stack, imported.config)}), end="")
    for key in imported.secrets:
        log.warning(
            "%s is a secret, and is not printed; give --stack, or run `pulumi config set --secret %s`", key, key
        )


def add_to(top: Commands) -> None:
    text = "turn cluster.env files, one for each device, and build.env into a stack's configuration"
    command = top.add_parser("import-env", help=text, description=text)
    command.add_argument("files", nargs="+", type=Path, metavar="FILE", help="of several build.env, the last wins")
    command.add_argument("-s", "--stack", help="write into this stack, secrets encrypted; default: print it")
    release.add_options(command)
    command.set_defaults(action=_import)
