import logging

import pytest

from monok8s.base import process
from monok8s.base.errors import Failure

TOKEN = "abcdef.0123456789abcdef"


def test_a_failure_shows_no_token():
    with pytest.raises(Failure, match=r"exit code 3: token=abcdef\.\[secret\]$"):
        process.run("sh", "-c", "cat >&2; exit 3", stdin=f"token={TOKEN}\n")


def test_logged_lines_show_no_token(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (tmp_path / "script").write_text(f"echo join --token {TOKEN}; exit 1")
    with pytest.raises(Failure, match=r"--token abcdef\.\[secret\]$"):
        process.run_logged("sh", tmp_path / "script", timeout=60)
    assert caplog.messages == ["join --token abcdef.[secret]"]


@pytest.mark.parametrize(
    ("command", "timeout", "message"),
    [
        (("no-such-tool",), 60, "is not on the PATH"),
        (("sh", "-c", "kill -9 $$"), 60, "killed by signal 9"),
        (("sleep", "60"), 0.05, "did not end"),
    ],
)
def test_each_way_to_fail_has_its_own_words(command, timeout, message):
    with pytest.raises(Failure, match=message):
        process.run(*command, timeout=timeout)
