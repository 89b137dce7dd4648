"""docs/reference/formats.md names each file of the source that defines a stored format."""

import ast
import re

from monok8s.base import documents
from monok8s_pulumi.workstation import sources

PACKAGES = (sources.ROOT / "node-runtime/monok8s", sources.ROOT / "components/monok8s_pulumi")
# Their documents are only sent or printed, or lie under /run, which the next boot empties.
NEVER_STORED = {"host/depot.py", "host/localdns.py", "host/settings.py", "host/status.py", "model/checkup.py"}
NEVER_STORED |= {"cli/overview.py", "model/report.py"}
# The page names steps/requests.py for all of them.
REQUESTS = "steps/"
PAGE = (sources.ROOT / "docs/reference/formats.md").read_text()
LISTED = set(re.findall(r"`(\w+/\w+\.py)`", PAGE))


def defines_a_document(file):
    classes = (node for node in ast.parse(file.read_text()).body if isinstance(node, ast.ClassDef))
    return any(ast.unparse(base).endswith("Document") for found in classes for base in found.bases)


def test_each_file_that_defines_a_document_is_listed():
    defining = {str(f.relative_to(top)) for top in PACKAGES for f in top.rglob("*.py") if defines_a_document(f)}
    assert "model/journal.py" in defining
    unlisted = {name for name in defining - LISTED - NEVER_STORED if not name.startswith(REQUESTS)}
    assert unlisted == set(), "give each a row in docs/reference/formats.md, or add it to NEVER_STORED"


def test_each_listed_file_exists_and_the_version_is_the_codes():
    assert [name for name in LISTED if not any((top / name).exists() for top in PACKAGES)] == []
    assert re.findall(r"at format (\d+)", PAGE) == [str(documents.FORMAT)]
