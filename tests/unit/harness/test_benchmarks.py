"""CI runs no benchmark, so these keep their code in step with the product's."""

import ast
import importlib

import pytest

from bench import deltas, run
from support import packed


@pytest.mark.parametrize("name", [*run.BENCHMARKS, "lab"])
def test_the_programs_that_it_sends_elsewhere_import_what_exists(name):
    module = importlib.import_module(f"bench.{name}")
    assert name == "lab" or callable(module.measure)
    for text in vars(module).values():
        if isinstance(text, str) and "\nfrom monok8s" in text:
            imports = [line for line in ast.parse(text).body if isinstance(line, ast.Import | ast.ImportFrom)]
            exec(compile(ast.Module(imports, []), name, "exec"), {})


def test_only_the_chunks_that_a_node_lacks_are_counted(tmp_path):
    old, new = packed.noise(1, 4096), packed.noise(2, 1024)
    packed.pack(tmp_path / "old", "v1.34.3+00000000", old)
    packed.pack(tmp_path / "new", "v1.34.3+00000001", old + new)
    sent, _ = deltas.staged(tmp_path / "old", tmp_path / "new", tmp_path)
    assert len(new) < sent * deltas.MB < len(old)
