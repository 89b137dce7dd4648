"""The serial console's login, with a node's own init, getty, login and sshd, and a pty for the cable."""

import json
import shutil

import pytest

from monok8s_pulumi.build import bundles, docker, recipe
from monok8s_pulumi.workstation import boards, sources

pytestmark = pytest.mark.full
FILES = ("image/build/boot.py", "image/root/etc/ssh/sshd_config", "tests/support/lab/console_user.py")


def test_only_the_given_password_opens_the_console_and_ssh_takes_keys_alone(tmp_path):
    bundles.ensure_image(build := recipe.part("lab", boards.find("lab")))
    for file in FILES:
        shutil.copy(sources.ROOT / file, tmp_path)
    start = "echo '::respawn:/usr/bin/sleep 600' > /etc/inittab && exec busybox init"
    container = docker.call("run", "--detach", "--network=none", "--entrypoint=sh", build.tag, "-c", start)
    try:
        docker.call("cp", tmp_path, f"{container}:/test")
        seen = json.loads(docker.call("exec", container, "python3", "/test/console_user.py"))
    finally:
        docker.call("rm", "--force", container)
    assert seen == {
        "as built": False,
        **{"-5 wrong": False, "-5 right": True, "-6 wrong": False, "-6 right": True},
        "ssh with a key": "in",
        "ssh without": "root@127.0.0.1: Permission denied (publickey).",
        "ssh with a key after many refusals": "in",
        "taken away": False,
        "ssh with a key and no password": "in",
    }
