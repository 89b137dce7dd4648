import os

import pytest

from tools import files, places
from tools.offline_plugins import build_context

TREE = ["a.md", "docs/b.md", "docs/deep/c.md", "src/.hidden", "src/main.py", "src/main.py~", "src/x/__pycache__/m.pyc"]


def context_of(folder, names, rules):
    for name in names:
        files.write(folder / "context" / name, name)
    files.write(folder / "Dockerfile", "FROM scratch\n")
    files.write(folder / "Dockerfile.dockerignore", rules)
    return folder / "context", folder / "Dockerfile"


@pytest.mark.parametrize(
    ("rules", "left_out"),
    [
        ("# a.md\n\n", []),
        ("*.md", ["a.md"]),
        ("*/*.md", ["docs/b.md"]),
        ("**/*.md", ["a.md", "docs/b.md", "docs/deep/c.md"]),
        ("/docs/", ["docs/b.md", "docs/deep/c.md"]),
        ("docs\n!docs/deep/c.md", ["docs/b.md"]),
        ("docs\n!**/c.md", ["docs/b.md"]),
        ("!a.md\n?.md", ["a.md"]),
        ("docs/[a-b].md", ["docs/b.md"]),
    ],
)
def test_the_last_matching_rule_decides(tmp_path, rules, left_out):
    assert build_context.files(*context_of(tmp_path, TREE, rules)) == [name for name in TREE if name not in left_out]


def test_the_projects_own_rules_keep_source_and_drop_litter(tmp_path):
    source = ["image/Dockerfile", "node-runtime/monok8s/a.py"]
    litter = [".git/HEAD", "README.md", "image/.a.swp", "image/a~", "node-runtime/monok8s/__pycache__/a.pyc"]
    rules = (places.ROOT / ".dockerignore").read_text()
    assert build_context.files(*context_of(tmp_path, source + litter, rules)) == source


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        (lambda context: (context / "a.md").write_text("new"), True),
        (lambda context: (context / "a.md").rename(context / "b.md"), True),
        (lambda context: (context / "a.md").chmod(0o755), True),
        (lambda context: (context.parent / "Dockerfile").write_text("FROM other"), True),
        (lambda context: os.utime(context / "a.md", (0, 0)), False),
        (lambda context: (context / "docs/b.md").write_text("new"), False),
        (lambda context: (context / "empty").mkdir(), False),
    ],
    ids=["content", "name", "mode", "dockerfile", "time", "ignored file", "empty folder"],
)
def test_what_the_digest_covers(tmp_path, change, counts):
    context, dockerfile = context_of(tmp_path, TREE, "docs")
    before = build_context.digest(context, dockerfile)
    change(context)
    assert (build_context.digest(context, dockerfile) != before) == counts


def test_a_dangling_link_is_an_error_as_in_the_original(tmp_path):
    context, dockerfile = context_of(tmp_path, TREE, "")
    (context / "link").symlink_to("nowhere")
    with pytest.raises(FileNotFoundError, match="nowhere"):
        build_context.digest(context, dockerfile)
