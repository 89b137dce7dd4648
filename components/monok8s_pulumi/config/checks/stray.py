"""Finds settings that are in the stack's file, but that Pulumi never hands to the program as its own."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from monok8s.base import documents
from monok8s.base.schema import nearest, quoted
from monok8s_pulumi.config.fields import fields_of
from monok8s_pulumi.config.mistakes import Mistake
from monok8s_pulumi.config.schema import SECRET_KEYS, StackConfig

_PULUMIS_KEYS = ("config", "encryptedkey", "encryptionsalt", "environment", "secretsprovider")
# The project's name in the docs, from which keys are copied.
_DOCUMENTED = "monok8s"


def _top_level(file: Path) -> list[tuple[yaml.Node, yaml.Node]]:
    try:
        top = yaml.compose(documents.as_text(file.read_bytes()), yaml.SafeLoader)
    except (OSError, yaml.YAMLError, RecursionError):
        # Pulumi reads the file first, and reports one that is broken.
        return []
    return top.value if isinstance(top, yaml.MappingNode) else []


def stack_file(project_file: Path, stack: str) -> Path:
    named = (value.value for key, value in _top_level(project_file) if key.value == "stackConfigDir")
    return project_file.parent / str(next(named, "")) / f"Pulumi.{stack}.yaml"


def _nodes(root: yaml.Node) -> set[yaml.Node]:
    found, waiting = set(), [root]
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            if isinstance(node, yaml.MappingNode):
                waiting += [value for _, value in node.value]
            elif isinstance(node, yaml.SequenceNode):
                waiting += node.value
    return found


def outside_config(file: Path) -> Iterator[Mistake]:
    pairs = _top_level(file)
    used = {node for key, value in pairs if key.value == "config" for node in _nodes(value)}
    for key, value in pairs:
        name = str(key.value)
        only_holds_anchors = ":" not in name and not used.isdisjoint(_nodes(value))
        if name not in _PULUMIS_KEYS and not only_holds_anchors:
            cause = f"is outside `config:`, in line {key.start_mark.line + 1} of {file.name}, where it has no effect"
            yield Mistake(quoted(name), cause, "indent it under `config:`, or remove it")


def _is_ours(key: str) -> bool:
    return key in fields_of(StackConfig) or key in SECRET_KEYS


def of_another_project(names: Iterable[str], project: str) -> Iterator[Mistake]:
    for name in sorted(names):
        prefix, _, key = name.partition(":")
        if "[" in prefix and _is_ours(head := re.split(r"[.\[]", prefix)[0]):
            cause = "has no effect, since `pulumi config set --path` ends a project's name at the colon"
            way = f"run `pulumi config set --secret {head} < FILE`" if head in SECRET_KEYS else f"edit {head} there"
            yield Mistake(quoted(name), cause, f"remove it from the stack's file, and {way}")
        elif _is_ours(key) and prefix != project and nearest(prefix, [project, _DOCUMENTED], likeness=0.85):
            yield Mistake(
                quoted(name), f"has no effect, since this project is named {project}", f"write {project}:{key}"
            )
