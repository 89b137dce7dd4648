"""The pod's command, with the real sshd and the image's sshd_config. The "host" is namespaces with only loopback."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from monok8s.cluster.rules import sshd
from monok8s.model.workloads import Choices

CONFIG = Path(__file__).parents[4] / "image/root/etc/ssh/sshd_config"
SCRIPT = """
ip link set lo up && hostname the-host
for folder in /var/lib /run; do mount -t tmpfs tmpfs $folder; done
mount --bind etc /etc/ssh
mkdir -p /run/sshd "$VOLUME" && chmod 777 "$VOLUME" && cp keys "$VOLUME/authorized_keys"
unshare --mount --uts sh -c 'hostname the-pod && exec "$@"' - "$@" 2>log &
until grep -q listening log; do kill -0 $!; sleep 0.05; done
for key in guest stack; do
    ssh -F none -o IdentitiesOnly=yes -o BatchMode=yes -o UserKnownHostsFile=known -i $key -p 2200 root@127.0.0.1 \
        'echo $(id -un)@$(hostname)' || echo "$key is refused"
done
find /run -type f
"""


def test_only_the_given_keys_get_a_root_shell_on_the_host(tmp_path):
    if os.geteuid() or not shutil.which("sshd") or not shutil.which("ip"):
        pytest.skip("needs root, sshd and ip")
    for key in ("host", "stack", "guest"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    config = CONFIG.read_text().replace("/data/ssh/host_key", f"{tmp_path}/host")
    # This machine's sshd may be older than 9.8. e2e/boot/test_console.py has a node's own.
    config = config.replace("PerSourcePenalties", "#")
    (tmp_path / "etc").mkdir()
    # Without the last two, the login would run this machine's own start-up files.
    config += f"PermitUserRC no\nSetEnv HOME={tmp_path}\n"
    (tmp_path / "etc/sshd_config").write_text(config.replace("/data/ssh/authorized_keys", f"{tmp_path}/stack.pub"))
    (tmp_path / "known").write_text(f"[127.0.0.1]:2200 {(tmp_path / 'host.pub').read_text()}")

    keys = sshd.authorized_keys((tmp_path / "guest.pub").read_text().replace("\n", "\r\n").encode("utf-16"), "keys")
    config_map, deployment = sshd.objects(keys, 2200, "", "test", Choices())
    pod = deployment["spec"]["template"]["spec"]
    (tmp_path / "keys").write_text(config_map["data"]["authorized_keys"])
    words = pod["containers"][0]["command"] + pod["containers"][0]["args"]
    command = [word.replace("$(POD_UID)", "1234") for word in words]
    command[command.index("/usr/sbin/sshd")] = shutil.which("sshd")
    volume = f"/var/lib/kubelet/pods/1234/volumes/kubernetes.io~configmap/{pod['volumes'][0]['name']}"

    host = ["unshare", "--pid", "--kill-child", "--mount-proc", "--net", "--uts", "--ipc"]
    result = subprocess.run(
        [*host, "sh", "-ec", SCRIPT, "-", *command],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "VOLUME": volume},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    if "unshare failed" in result.stderr:
        pytest.skip("needs the right to make namespaces")
    assert result.stdout == "root@the-host\nstack is refused\n", result.stderr + (tmp_path / "log").read_text()
