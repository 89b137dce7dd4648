"""The file that a released `monok8s backup` wrote. tests/e2e/upgrade/test_released.py restores a real one."""

import base64

import msgspec

from monok8s_pulumi.device import backupfile
from monok8s_pulumi.workstation.keys import StackKeys
from support.recorded import of_each_release, recorded


@of_each_release
def test_it_opens_whole(commit):
    noted = recorded(commit, "backup")
    keys = msgspec.convert(recorded(commit, "documents")["monok8s_pulumi.workstation.keys:StackKeys"], StackKeys)
    backup = backupfile.opened(base64.b64decode(noted["file"]), keys, "the backup")
    assert backup.snapshot.decode() == noted["snapshot"]
    assert {name: pem.decode() for name, pem in backup.pki.items()} == noted["pki"]
