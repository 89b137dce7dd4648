import pytest

from monok8s.base.errors import Failure
from monok8s.release.rules.manifest import parse_catalog

TEXT = """
releases:
- {id: v1.34.3+bbbbbbbb, board: lab, url: first}
- {id: v1.34.3+aaaaaaaa, board: lab, url: second, added: by a later release}
- {id: v1.33.4+cccccccc, board: lab, url: third}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("desired", "url"), [("1.34.3", "second"), ("v1.34.3", "second"), ("v1.34.3+bbbbbbbb", "first")]
)
def test_a_bare_version_means_the_build_listed_last(desired, url, encoding):
    catalog = parse_catalog(TEXT.encode(encoding))
    assert catalog.entry(catalog.resolve(desired), "lab").url == url


@pytest.mark.parametrize(
    ("desired", "message"), [("1.34", "three parts"), ("1.34.3+x", "not a release id"), ("1.35.0", "it lists v1.33.4")]
)
def test_a_version_that_cannot_be_found_says_why(desired, message):
    with pytest.raises(Failure, match=message):
        parse_catalog(TEXT.encode()).resolve(desired)


REFUSED = {
    "huge": (b"#" * (256 * 1024 + 1), "larger than 256 KiB"),
    "deep": (b"[" * 5000, "more than 16 levels"),
    "alias": (b"a: &a [1]\nb: [*a, *a]", "alias"),
    "python tag": (b"!!python/name:os.getcwd", "not YAML or JSON"),
    "binary": (b"\x1f\x8b\x00", "it is not UTF-8"),
    "empty": (b"", "cannot be read"),
    "no board": (b"releases: [{id: a, url: b}]", "board"),
    "later format": (b"format: 2", "use a newer monok8s"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_catalog_is_refused_with_its_cause(case):
    text, message = REFUSED[case]
    with pytest.raises(Failure, match=message):
        parse_catalog(text)
