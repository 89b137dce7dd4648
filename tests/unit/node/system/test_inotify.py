import threading

import pytest

from monok8s.base import files
from monok8s.system import inotify


@pytest.mark.parametrize("change", [lambda f: files.write(f, "new"), lambda f: f.write_text(""), lambda f: f.unlink()])
def test_a_change_is_told_to_those_who_named_the_file(tmp_path, change):
    (file := tmp_path / "journal.json").write_text("old")
    changed, other = threading.Event(), threading.Event()
    inotify.notify([tmp_path / "other"], other)
    inotify.notify([file], changed)
    change(file)
    assert changed.wait(60) and not other.is_set()


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        inotify.notify([tmp_path / "absent/file"], threading.Event())
