import re
import tomllib
from pathlib import Path

import pytest

from monok8s.init import bootstrap
from monok8s_pulumi import node_reference

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
INDEX = DOCS / "index.md"
MANUAL = sorted(DOCS.rglob("*.md"))
CONTRIBUTING = ROOT / "CONTRIBUTING.md"
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]


def name_of(page):
    return str(page.relative_to(ROOT))


def prose(page):
    """The page's text without its code blocks, in which a comment would look like a heading."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def links(page):
    """The file and the anchor of each link that stays within the repository."""
    found = re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose(page))
    return [((page.parent / (file or page.name)).resolve(), anchor) for file, anchor in found]


def exists(file, anchor):
    return file.exists() and (not anchor or anchor in anchors(file))


def test_the_node_reference_is_current():
    page = DOCS / "reference/node-configuration.md"
    assert page.read_text() == node_reference.page(), "its first line says how to make it"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    assert [f"{file}#{anchor}" for file, anchor in links(page) if not exists(file, anchor)] == []


def test_the_index_lists_every_page():
    listed = {file for file, _ in links(INDEX)}
    assert [name_of(page) for page in MANUAL if page != INDEX and page not in listed] == []


def test_every_page_is_of_one_of_the_four_kinds():
    directories = {str(page.parent.relative_to(DOCS)) for page in MANUAL if page != INDEX}
    assert directories == {"tutorial", "how-to", "reference", "explanation"}


def test_the_manual_names_no_python_source_file():
    """`__main__.py` is the user's own program."""
    named = {(name_of(page), file) for page in MANUAL for file in re.findall(r"[\w/.-]+\.py\b", page.read_text())}
    assert {(page, file) for page, file in named if file != "__main__.py"} == set()


def test_the_table_of_steps_has_every_step_in_order():
    table = (DOCS / "reference/ctl.md").read_text().partition("| Step | Does |")[2].partition("\n\n")[0]
    cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    assert re.findall(r"`(.*?)`", cells) == list(bootstrap.STEPS)


def test_contributing_names_only_paths_that_exist():
    """A path is from the root, or starts with a tree's package. An absolute one is on a node."""
    named = set(re.findall(r"(?<=[` ])[\w.]+/[\w./*-]*(?=[` ])", CONTRIBUTING.read_text()))
    paths = {path for path in named if not re.match(r"\w+\.[\w.]+/", path)}
    assert {"monok8s/config/section.py", "image/*.json", "tests/fixtures/record.py"} <= paths
    tops = (ROOT, ROOT / "node-runtime", ROOT / "components")
    assert [path for path in sorted(paths) if not any(any(top.glob(path)) for top in tops)] == []


def test_contributing_names_only_make_targets_that_exist():
    targets = re.findall(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    named = set(re.findall(r"`make ([\w-]+)", CONTRIBUTING.read_text()))
    assert "test" in named
    assert named - set(" ".join(targets).split()) == set()


@pytest.mark.parametrize("tree", ["monok8s", "monok8s_pulumi"])
def test_the_map_has_every_package_in_the_order_of_the_layers(tree):
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = (contract["layers"] for contract in contracts if contract.get("containers") == [tree])
    table = CONTRIBUTING.read_text().partition(f": `{tree}/`\n\n")[2].partition("\n\n")[0]
    cells = re.findall(r"^\| (`.*?`) \|", table, re.MULTILINE)
    assert [" | ".join(re.findall(r"`(.*?)`", cell)) for cell in cells] == layers
