"""CONTRIBUTING.md's table of stored formats names each file of the source that defines one."""

import ast
import re

from monok8s.base import documents
from monok8s_pulumi.workstation import sources

TREES = (sources.ROOT / "node-runtime", sources.ROOT / "components")
# Their documents are only sent or printed, or lie under /run, which the next boot empties.
NEVER_STORED = {
    "monok8s/config/localdns.py",
    "monok8s/config/nodespec.py",
    "monok8s/config/rules/spec.py",
    "monok8s/config/sections/links.py",
    "monok8s/config/sections/management.py",
    "monok8s/config/sections/services.py",
    "monok8s/hardware/rules/checkup.py",
    "monok8s/observe/rules/report.py",
    "monok8s/observe/status.py",
    "monok8s/release/repository.py",
    "monok8s_pulumi/operations/overview.py",
}
SECTION = (sources.ROOT / "CONTRIBUTING.md").read_text().partition("\n## Stored formats\n")[2].partition("\n## ")[0]
TABLE = "\n".join(line for line in SECTION.splitlines() if line.startswith("|"))
LISTED = set(re.findall(r"`(\w+/[\w/.]+)`", TABLE))


def defines_a_document(file):
    classes = (node for node in ast.parse(file.read_text()).body if isinstance(node, ast.ClassDef))
    return any(ast.unparse(base).endswith("Document") for found in classes for base in found.bases)


def test_each_file_that_defines_a_document_is_listed():
    defining = {str(f.relative_to(top)) for top in TREES for f in top.rglob("*.py") if defines_a_document(f)}
    assert "monok8s/upgrade/rules/journal.py" in defining
    assert defining - LISTED == NEVER_STORED, "give each a row in CONTRIBUTING.md, or add it to NEVER_STORED"


def test_each_listed_file_exists():
    assert [name for name in LISTED if not any((top / name).exists() for top in (sources.ROOT, *TREES))] == []


def test_the_manual_gives_the_version_that_the_code_writes():
    page = (sources.ROOT / "docs/reference/formats.md").read_text()
    assert re.findall(r"at format (\d+)", page) == [str(documents.FORMAT)]
