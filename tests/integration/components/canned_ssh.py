"""Stands in for `ssh`. A device answers `ctl status` as a working member, or with the file devices/ADDRESS."""

import sys
from pathlib import Path

*_, login, command = sys.argv
file = Path("devices", login.removeprefix("root@"))
said = file.read_text() if file.exists() else '{"member": true, "bootstrapped": true}'
if command != "ctl status" or not said:
    print("ssh: connect to host: No route to host", file=sys.stderr)
    sys.exit(255)
print(said)
