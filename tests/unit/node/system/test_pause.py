from types import SimpleNamespace

import pytest

from monok8s.base import files, paths
from monok8s.system import pause
from unit.node.rig import move_paths


@pytest.fixture
def looks(monkeypatch, tmp_path):
    """What someone sees who lets it go on at the third look."""
    seen = []

    def sleep(_):
        seen.append((paths.PAUSED.read_text(), paths.PAUSE_AT.exists()))
        if len(seen) == 3:
            paths.PAUSED.unlink()

    move_paths(monkeypatch, tmp_path)
    monkeypatch.setattr(pause, "time", SimpleNamespace(sleep=sleep))
    return seen


@pytest.mark.parametrize("text", [b"reboot", b"reboot\n", b"\xef\xbb\xbfReboot\r\n"])
def test_it_stops_once_and_a_power_cut_there_would_not_stop_it_again(looks, text):
    files.write(paths.PAUSE_AT, text)
    pause.before("reboot")
    pause.before("reboot")
    assert looks == [("reboot", False)] * 3


@pytest.mark.parametrize("text", [b"", b"reboots", b"\xff\xfe"])
def test_any_other_word_stops_nothing_and_stays(looks, text):
    files.write(paths.PAUSE_AT, text)
    pause.before("reboot")
    assert (looks, paths.PAUSE_AT.read_bytes()) == ([], text)
