"""The programs that `activate` puts on the PATH: pulumi, and OpenSSH if the machine has none."""

import re
import sys
from pathlib import Path

from tools import files, places, process
from tools.console import say
from tools.programs import conda, vendors

OLDEST_PULUMI = (3, 125)


def _users_pulumi() -> Path | None:
    for path in process.users_programs("pulumi"):
        answer = process.ask([path, "version"], env={"PULUMI_SKIP_UPDATE_CHECK": "true"}) or ""
        if tuple(map(int, re.findall(r"\d+", answer)[:2])) >= OLDEST_PULUMI:
            return path
        say(f"{path} is not Pulumi {'.'.join(map(str, OLDEST_PULUMI))} or later, so it is ignored")
    return None


def ensure_pulumi() -> None:
    real = _users_pulumi() or vendors.install("pulumi") / "pulumi"
    files.write_launcher(places.programs() / "pulumi", Path(sys.executable), "tools.pulumi_wrapper", str(real))


def ensure_ssh() -> None:
    for name in ("ssh", "ssh-keygen"):
        if process.users_programs(name):
            (places.programs() / name).unlink(missing_ok=True)
        else:
            files.link(places.programs() / name, conda.install("openssh") / name)
