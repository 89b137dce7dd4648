import re
from pathlib import Path

import pytest

from monok8s.init import bootstrap
from monok8s_pulumi import node_reference

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_node_reference_is_current():
    assert (ROOT / "docs/node-reference.md").read_text() == node_reference.page(), "its first line says how to make it"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (file or page.name)).read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_table_of_steps_has_every_step_in_order():
    table = (ROOT / "docs/ctl.md").read_text().partition("| Step | Does |")[2].partition("\n\n")[0]
    cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    assert re.findall(r"`(.*?)`", cells) == list(bootstrap.STEPS)
