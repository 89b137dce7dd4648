"""Runs in a container of a node's system whose PID 1 is busybox's init, and prints what each login led to."""

import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import boot as build

from monok8s.config.sections import console

PASSWORD = "tr0ub4dor $ 3"
PROMPT = f"{os.uname().nodename} login: "
terminal, device = os.openpty()


def expect(*texts):
    said, deadline = "", time.monotonic() + 60
    while not (found := [text for text in texts if text in said]):
        assert select.select([terminal], [], [], max(0, deadline - time.monotonic()))[0], said
        said += os.read(terminal, 1024).decode(errors="replace")
    return found[0]


def answer(line, *then):
    # getty and login drop what is typed as they prompt.
    time.sleep(0.5)
    os.write(terminal, f"{line}\r".encode())
    return expect(*then)


def lets_in(password):
    """From one login prompt to the next."""
    answer("root", "Password: ")
    if entered := answer(password, PROMPT, "# ") == "# ":
        answer("echo user $(id -u)", "user 0")
        answer("exit", PROMPT)
    return entered


def set_password(crypt_hash):
    console.set_password(SimpleNamespace(config=SimpleNamespace(console_password_hash=crypt_hash)))


def ssh(*options):
    trust = ("-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oLogLevel=ERROR", "-oBatchMode=yes")
    result = subprocess.run(["ssh", *trust, *options, "127.0.0.1", "echo in"], capture_output=True, text=True)
    return (result.stdout + result.stderr).strip()


def main():
    for folder in ("/usr/lib/monok8s", "/data/ssh", "/run/sshd"):
        Path(folder).mkdir(parents=True, exist_ok=True)
    for key in ("/data/ssh/host_key", "/key"):
        subprocess.run(["ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", key], check=True)
    Path("/key.pub").rename("/data/ssh/authorized_keys")
    subprocess.run(["/usr/sbin/sshd", "-f", "/test/sshd_config"], check=True)
    build.offer_login(os.ttyname(device).removeprefix("/dev/"), Path("/"))
    os.kill(1, signal.SIGHUP)

    expect(PROMPT)
    seen = {"as built": lets_in("")}
    for kind in ("-5", "-6"):
        command = ["openssl", "passwd", kind, "-stdin"]
        set_password(subprocess.run(command, input=PASSWORD, capture_output=True, text=True).stdout.strip())
        seen |= {f"{kind} wrong": lets_in("wrong"), f"{kind} right": lets_in(PASSWORD)}
    seen |= {"ssh with a key": ssh("-i/key"), "ssh without": ssh()}
    for _ in range(10):
        ssh(), ssh("-oHostKeyAlgorithms=rsa-sha2-256")
    seen["ssh with a key after many refusals"] = ssh("-i/key")
    set_password("")
    seen |= {"taken away": lets_in(PASSWORD), "ssh with a key and no password": ssh("-i/key")}
    print(json.dumps(seen))


if __name__ == "__main__":
    main()
