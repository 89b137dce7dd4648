"""The entry point of `ctl`."""

import argparse
import importlib
import os
import sys

from monok8s.cli import shell

# Someone waits for these, or they stay in memory, so each loads only its own module. Any other command loads
# all, and so a release that could not run its next upgrade fails its trial.
_MODULE_OF = {"kubelet": "kubelet", "hop": "upgrade", "routes": "upgrade", "agent": "pods", "controller": "pods"}
_MODULE_OF |= {"repository": "repository", "stop-pods": "shutdown", "image": "images", "data": "data"}
_MODULE_OF |= {"fan": "fan", "virtual-ip": "virtualip", "finish-stage": "staged"}


def main() -> None:
    # sshd, OpenRC and nsenter each hand over a PATH of their own.
    os.environ["PATH"] = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    parser = argparse.ArgumentParser(prog="ctl", description="The monok8s runtime on a node.")
    module = _MODULE_OF.get("".join(sys.argv[1:2]), "commands")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    importlib.import_module(f"monok8s.cli.{module}").add_to(commands)
    shell.run(parser)
