"""`monok8s update`: raises the pins of Debian's packages, and says what changes."""

from monok8s.base.errors import Failure
from monok8s_pulumi.build import aptproxy
from monok8s_pulumi.build.debian import update
from monok8s_pulumi.build.fetch import lockfile
from monok8s_pulumi.cli.commands import Arguments, Commands, add_stackless
from monok8s_pulumi.config.options import option
from monok8s_pulumi.config.rules import building
from monok8s_pulumi.operations import seed
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.standalone import buildenv
from monok8s_pulumi.workstation.table import aligned


def _apt_proxy(arguments: Arguments) -> str:
    if arguments.apt_proxy:
        return option("--apt-proxy", arguments.apt_proxy, building.apt_proxy)
    stack = Stack(arguments.stack)
    try:
        stack.pulumi("stack", "--show-name")
    except Failure:
        if arguments.stack:
            raise
        # The lock file is the project's, and also serves builds with no stack.
        return option("APT_PROXY", buildenv.value(buildenv.read(), "APT_PROXY"), building.apt_proxy)
    return seed.apt_proxy(stack)


def _update(arguments: Arguments) -> None:
    aptproxy.use(_apt_proxy(arguments))
    if not (changes := update.run(write=not arguments.dry_run)):
        print(f"{lockfile.shown()} has the newest of Debian's packages.")
        return
    rows = [[one.package, one.before or "-", one.after or "-", "security" * one.is_security] for one in changes]
    print(*aligned([["PACKAGE", "PINNED", "NEWEST", ""], *rows]), "", sep="\n")
    print(f"{len(changes)} to change, {sum(one.is_security for one in changes)} from Debian's security archive.")
    if not arguments.dry_run:
        print(f"Updated {lockfile.shown()}. Commit it; `pulumi up` then upgrades the nodes.")


def add_to(top: Commands) -> None:
    command = add_stackless(top, "update", "pin the newest of Debian's packages, and list what changes", _update)
    command.add_argument("--dry-run", action="store_true", help="list the changes, and leave the lock file as it is")
    proxy = command.add_mutually_exclusive_group()
    proxy.add_argument("-s", "--stack", help="whose image.aptProxy is used; default: the selected stack")
    proxy.add_argument("--apt-proxy", default="", metavar="HOST:PORT", help="as image.aptProxy")
