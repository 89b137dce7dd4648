"""The commands of a page of the docs, so that a test runs what a reader would type."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"


def commands(page, heading):
    """The first shell block under the heading."""
    section = re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^## |\Z)", (DOCS / page).read_text(), re.M | re.S)[1]
    return re.search(r"^```sh\n(.*?)^```", section, re.M | re.S)[1]


def follow(workstation, page, heading):
    """Returns all that they printed."""
    lines = commands(page, heading).replace("pulumi up", "pulumi up --yes --non-interactive").splitlines()
    return "".join(workstation.logged("sh", "-c", line) for line in lines)
