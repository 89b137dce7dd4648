"""`monok8s-setup`: runs the set-up in tools/, which a wheel carries as data so that no `tools` gets installed."""

import sys

from monok8s_pulumi.workstation import sources


def main() -> None:
    sys.path.insert(0, str(sources.ROOT))
    from tools.__main__ import project_main
    from tools.console import exit_with

    exit_with(project_main)
