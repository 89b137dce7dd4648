"""The commands that tell how a stack's devices are."""

import argparse
import sys
from pathlib import Path

from monok8s_pulumi.cli.commands import Arguments, Commands, add
from monok8s_pulumi.device import logs as nodelogs
from monok8s_pulumi.operations import status, supportbundle
from monok8s_pulumi.operations.stack import Stack

_WATCH_EVERY, _LONGEST_PAUSE = 10, 24 * 3600
_LINES, _MOST_LINES = 100, 10**9


def _seconds(given: str) -> int:
    digits = given.strip().lower().removesuffix("s")
    if not (digits.isascii() and digits.isdecimal() and 0 < int(digits) <= _LONGEST_PAUSE):
        raise argparse.ArgumentTypeError(f"give whole seconds from 1 to {_LONGEST_PAUSE}, not {given!r}")
    return int(digits)


def _lines(given: str) -> int | None:
    if (digits := given.strip().lower()) == "all":
        return None
    if not (digits.isascii() and digits.isdecimal()):
        raise argparse.ArgumentTypeError(f"give a whole number or `all`, not {given!r}")
    return min(int(digits), _MOST_LINES)


def _status(stack: Stack, arguments: Arguments) -> None:
    if arguments.watch:
        status.watch(stack, arguments.watch, as_json=arguments.json)
    print(status.report(stack, as_json=arguments.json))


def _logs(stack: Stack, arguments: Arguments) -> None:
    client = stack.client(arguments.name).or_installer()
    service = arguments.service.strip().lower().removesuffix(".log")
    sys.exit(nodelogs.show(client, service, arguments.boot, arguments.lines, follow=arguments.follow))


def add_to(top: Commands) -> None:
    shown = add(top, "status", "show each device, the rollout, etcd, certificates and backups, and warn", _status)
    shown.add_argument("--json", action="store_true", help="print one line of JSON")
    text = f"look again and again; default: after {_WATCH_EVERY} seconds"
    shown.add_argument("-w", "--watch", nargs="?", type=_seconds, const=_WATCH_EVERY, metavar="SECONDS", help=text)

    logs = add(top, "logs", "print the log of a device's service or container; needs no API", _logs)
    logs.add_argument("name", metavar="NAME")
    text = "such as kubelet, etcd, agent or kernel; default: bootstrap"
    # With nargs="?", argparse would not take it after an option.
    logs.add_argument("service", default="bootstrap", metavar="[SERVICE]", help=text).required = False
    text = f"how many of the last lines, or `all`; default: {_LINES}"
    logs.add_argument("-n", "--lines", type=_lines, default=_LINES, metavar="COUNT", help=text)
    which = logs.add_mutually_exclusive_group()
    which.add_argument("-f", "--follow", action="store_true", help="go on printing what is added")
    text = "of the boot before, or of a container's run before"
    which.add_argument("-p", "--previous", dest="boot", action="store_const", const="previous", help=text)
    which.add_argument("--trial", dest="boot", action="store_const", const="trial", help="of the last failed trial")
    logs.set_defaults(boot="current")

    text = "write what a maintainer needs from every device and the cluster, without secrets"
    bundle = add(top, "support-bundle", text, lambda stack, a: print(supportbundle.write(stack, a.file)))
    bundle.add_argument("file", nargs="?", type=Path, metavar="FILE", help="default: monok8s-support-TIME.tar.gz")
