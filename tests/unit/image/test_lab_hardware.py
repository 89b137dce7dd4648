"""The limits that a lab device starts from. All that would change this machine is stood in for."""

import resource
from types import ModuleType, SimpleNamespace

from monok8s_pulumi.workstation import sources
from tools import files

ENGINES_LIMIT = 1 << 20


def test_a_lab_device_starts_from_linuxs_limits_and_not_from_the_engines(monkeypatch, tmp_path):
    # An import would leave bytecode in the board's directory.
    hardware, limits, faked = ModuleType("hardware"), {}, {}
    exec((sources.ROOT / "image/boards/lab/hardware.py").read_text(), vars(hardware))
    files.write(tmp_path / "proc/sys/kernel/threads-max", "60000")
    files.write(tmp_path / "proc/sys/fs/inotify/max_user_instances", "8192")
    (tmp_path / "dev").mkdir()
    vars(hardware).update(
        Path=lambda top, *rest: tmp_path.joinpath(top.lstrip("/"), *rest),
        subprocess=SimpleNamespace(run=lambda *_, **__: None),
        fake_file=faked.__setitem__,
        _delegate_cgroups=lambda: None,
        _attach=lambda *_: "loop0",
    )
    monkeypatch.setattr(resource, "getrlimit", lambda _: (ENGINES_LIMIT, ENGINES_LIMIT))
    monkeypatch.setattr(resource, "setrlimit", limits.__setitem__)
    hardware.power_on()
    # The hard limit stays, since a container could not raise it again as a board does.
    assert limits.get(resource.RLIMIT_NOFILE) == (1024, ENGINES_LIMIT)
    assert faked["/proc/sys/fs/inotify/max_user_instances"] == "128"
