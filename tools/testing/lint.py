"""Every static check. All of them run, so that one pass shows every finding."""

import re
import subprocess
from pathlib import Path

from tools import places
from tools.console import say

SHEBANG = re.compile(rb"#!.*\b(sh|bash|dash|openrc-run)\b")


def shell_scripts(root: Path) -> dict[str, list[str]]:
    """The scripts that git tracks or would track, by shellcheck's name for their dialect."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    scripts = {"sh": ["activate"]}
    for name in subprocess.check_output(listing, cwd=root, text=True).split("\0"):
        if not (root / name).is_file():
            continue
        with (root / name).open("rb") as file:
            shebang = SHEBANG.match(file.readline(200))
        if shebang or name.endswith(".sh"):
            scripts.setdefault(shebang[1].decode() if shebang else "sh", []).append(name)
    return scripts


def _shellcheck(interpreter: str, scripts: list[str]) -> list[str]:
    # OpenRC reads the variables that a service sets, which shellcheck takes for unused.
    options = ["--shell=sh", "--exclude=SC2034"] if interpreter == "openrc-run" else [f"--shell={interpreter}"]
    return ["shellcheck", "--external-sources", *options, *scripts]


def check_all() -> int:
    checks = [
        ["ruff", "check", "--quiet"],
        ["ruff", "format", "--check", "--quiet"],
        ["mypy"],
        *(_shellcheck(interpreter, scripts) for interpreter, scripts in shell_scripts(places.ROOT).items()),
        ["lint-imports", "--no-logo"],
    ]
    failed = sorted({check[0] for check in checks if subprocess.call(check, cwd=places.ROOT)})
    say(f"lint failed: {', '.join(failed)}" if failed else "lint passed")
    return 1 if failed else 0
