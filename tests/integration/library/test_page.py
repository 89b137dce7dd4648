"""docs/reference/library.md against the classes that it describes."""

import ast
import importlib
import inspect
import re

import pytest

import monok8s_pulumi
from support.runbook import DOCS

PAGE = (DOCS / "reference/library.md").read_text()
SECTIONS = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", PAGE, re.M | re.S))
CLASSES = [name for name in monok8s_pulumi.__all__ if name[0].isupper() and not name.endswith("Args")]


def documented(name, header):
    table = SECTIONS[name].partition(f"| {header} |")[2].partition("\n\n")[0]
    return dict(re.findall(r"^\| (\[?`\w+`\]?) \| `(.*?)` \|", table, re.M))


def body(name):
    return ast.parse(inspect.getsource(getattr(monok8s_pulumi, name))).body[0].body


def type_text(annotation):
    return ast.unparse(annotation).replace("pulumi.", "").replace(" | None", "")


def test_every_class_has_a_section():
    assert sorted(SECTIONS) == sorted(CLASSES)


@pytest.mark.parametrize("name", CLASSES)
def test_the_arguments_are_listed(name):
    fields = [item for item in body(name if name == "Join" else f"{name}Args") if isinstance(item, ast.AnnAssign)]
    assert documented(name, "Argument") == {
        f"[`{field.target.id}`]" if field.value else f"`{field.target.id}`": type_text(field.annotation)
        for field in fields
    }


@pytest.mark.parametrize("name", [name for name in CLASSES if name != "Join"])
def test_the_outputs_are_listed(name):
    outputs = {}
    for item in body(name):
        if isinstance(item, ast.AnnAssign):
            outputs[item.target.id] = item.annotation
        elif isinstance(item, ast.FunctionDef) and "property" in map(ast.unparse, item.decorator_list):
            outputs[item.name] = item.returns
    public = {f"`{output}`": type_text(kind) for output, kind in outputs.items() if not output.startswith("_")}
    assert documented(name, "Output") == public


def test_the_other_names_come_from_where_it_says():
    rows = re.findall(r"^\| (`.*?) \| `(monok8s[\w.]*)` \|", PAGE, re.M)
    listed = {name: module for names, module in rows for name in re.findall(r"`(\w+)", names)}
    assert {name for name in monok8s_pulumi.__all__ if name[0].islower()} <= listed.keys()
    for name, module in listed.items():
        assert callable(getattr(importlib.import_module(module), name))
