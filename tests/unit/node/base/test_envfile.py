import random
import subprocess

import pytest

from monok8s.base import envfile
from monok8s.base.errors import Failure


def read(text):
    return envfile.read(text.encode(), "the file")


def test_a_merge_keeps_comments_and_order_and_appends_the_rest():
    target = "# head\r\nexport B = 1  # why\r\n\r\nA='x # y'\r\nkept=2"
    assert envfile.merge(target, {"C": "new", "A": "", "B": "a b"}) == "# head\nB='a b'  # why\n\nA=\nkept=2\nC=new\n"


def test_any_text_survives_a_merge():
    noise, text = random.Random(2), "A=1 # one\nB=2\n"
    pieces = [*"'\"$#\\`=; \ta\xe9", " #", "$(id)"]
    for _ in range(300):
        values = {name: "".join(noise.choices(pieces, k=noise.randint(0, 6))) for name in "AB"}
        text = envfile.merge(text, values)
        assert read(text) == values
    assert text.splitlines()[0].endswith(" # one")


@pytest.mark.parametrize("value", [r'"a \$b \`c\` \"d\" \\e \f"', r"'a \$b'", r"a\ \#b", "a#b", "\"it's\"'\"'"])
def test_quotes_mean_what_they_mean_to_a_shell(value):
    shell = subprocess.run(["sh", "-c", f'A={value}; printf %s "$A"'], capture_output=True, text=True, check=True)
    assert read(f"A={value}") == {"A": shell.stdout}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_each_encoding_reads_the_same(encoding):
    assert envfile.read("A=caf\xe9\r\n".encode(encoding), "the file") == {"A": "caf\xe9"}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_is_named(encoding):
    with pytest.raises(Failure, match="byte order mark does; save the file as UTF-8"):
        envfile.read("A=1\r\n".encode(encoding), "the file")


def test_a_mistake_is_not_quoted():
    with pytest.raises(Failure) as caught:
        read("A=1\nhunter2\nB='hunter2")
    assert str(caught.value) == "the file, line 2: write it as KEY=value\nthe file, line 3: No closing quotation"


def test_a_long_run_of_blanks_is_scanned_once():
    # A million, so that a scan for each blank would outlast the test's time limit many times over.
    blanks = " " * 1_000_000
    assert envfile.assignment(f"A=a{blanks}b{blanks}# why") == ("A", "a b")
    assert envfile.merge(f"A=a{blanks}b  # why", {"A": "c"}) == "A=c  # why\n"
