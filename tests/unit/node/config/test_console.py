import pytest

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.config.sections import console
from monok8s.model import console as rules
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.system.machine import Machine
from unit.node.rig import BOARD, OLD

HASH = "$6$rounds=9000$salt$" + "a" * 86
SHADOW = "daemon:*:20000:0:99999:7:::\nroot:{}:20000:0:99999:7:::\nnoroot:!:20000::::::\n"


def test_root_has_a_password_only_while_one_is_given(monkeypatch, tmp_path):
    monkeypatch.setattr(paths, "SHADOW", shadow := tmp_path / "shadow")
    shadow.write_text(SHADOW.format(""))
    release = ReleaseInfo(id=OLD, board=BOARD, images={})
    for given, stored in (("", "*"), (HASH, HASH), ("", "*")):
        console.set_password(Machine(NodeConfig(console_password_hash=given), release, Slot.A, "boot"))
        assert (shadow.read_text(), shadow.stat().st_mode & 0o777) == (SHADOW.format(stored), 0o600)


@pytest.mark.parametrize("text", ["hunter2", HASH[:-1], f"{HASH}\n", f"{HASH}:0", "$y$j9T$salt$" + "a" * 43])
def test_what_the_login_cannot_check_is_refused_and_not_shown(text):
    with pytest.raises(Failure, match="openssl passwd -6") as refusal:
        rules.with_password(SHADOW, text)
    assert text not in str(refusal.value)
