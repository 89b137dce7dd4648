from types import SimpleNamespace

import pytest

from monok8s.base import files, paths
from monok8s.system import storage


@pytest.fixture
def boot(monkeypatch, tmp_path):
    """Returns what was started and run."""
    done = []
    monkeypatch.setattr(paths, "ROOT", tmp_path)
    monkeypatch.setattr(paths, "MACHINE_ID", tmp_path / "machine-id")
    monkeypatch.setattr(storage.services, "start", done.append)
    monkeypatch.setattr(storage, "run", lambda *command: done.append(" ".join(command)))
    paths.MACHINE_ID.write_text("abc\n")

    def boot(*present, shared_kernel=False):
        for name in present:
            files.write(tmp_path / name, "theirs")
        storage.prepare(SimpleNamespace(shared_kernel=shared_kernel))
        return done

    return boot


def test_a_release_without_their_packages_is_left_alone(boot, tmp_path):
    assert (boot(), [path.name for path in tmp_path.iterdir()]) == ([], ["machine-id"])


def test_an_initiator_is_named_after_the_machine_unless_it_has_a_name(boot, tmp_path):
    name = "etc/iscsi/initiatorname.iscsi"
    boot("usr/sbin/iscsid")
    assert (tmp_path / name).read_text() == "InitiatorName=iqn.2026-01.io.monok8s:abc\n"
    boot(name)
    assert (tmp_path / name).read_text() == "theirs"


def test_udev_sees_to_disks_alone_and_never_to_those_of_the_labs_host(boot, tmp_path):
    assert boot("usr/lib/systemd/systemd-udevd", "run/udev/control", shared_kernel=True) == []
    assert boot() == ["udev", "udevadm trigger --action=add --subsystem-match=block"]
    assert str((tmp_path / "etc/udev/rules.d/80-net-setup-link.rules").readlink()) == "/dev/null"
