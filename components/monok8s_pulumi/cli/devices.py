"""`monok8s discover`, `monok8s check` and `monok8s unlock`."""

import sys

from monok8s.base.errors import Failure
from monok8s.install.rules.discovery import fingerprint
from monok8s_pulumi.cli.commands import Arguments, Commands, add
from monok8s_pulumi.device import discovery, sshkeys
from monok8s_pulumi.operations import seed
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation.table import aligned


def _own_seed(stack: Stack, *, named: bool) -> str:
    try:
        held = seed.current_keys(stack)
    except Failure:
        if named:
            raise
        return ""
    return fingerprint(held.access.public) if held else ""


def _whose(carried: str, own: str) -> str:
    if not carried:
        return "none"
    if not own:
        return carried
    return "this stack's" if carried == own else "another stack's"


def _discover(stack: Stack, arguments: Arguments) -> None:
    chosen = [address for network in arguments.network for address in discovery.within(network)]
    sightings = discovery.find(list(dict.fromkeys(chosen)) if arguments.network else discovery.own_networks())
    if not sightings:
        raise Failure(
            "no installer answers. Its console shows its address once it has one; "
            "if that is behind a router or a firewall, give --network"
        )
    own = _own_seed(stack, named=bool(arguments.stack))
    rows = [[a.serial or "-", a.board, address, a.system, _whose(a.seed, own)] for address, a in sightings]
    heading, *lines = aligned([["SERIAL", "BOARD", "ADDRESS", "SYSTEM", "SEED"], *rows])
    print(heading)
    for line, (_, answer) in zip(lines, sightings, strict=True):
        parts = [*(f"  disk       {disk}" for disk in answer.disks), *(f"  interface  {port}" for port in answer.ports)]
        print(line, *parts, sep="\n")


def _check(stack: Stack, arguments: Arguments) -> None:
    sys.exit(stack.client(arguments.name).print_check(as_json=arguments.json))


def _unlock(stack: Stack, arguments: Arguments) -> None:
    client = stack.client(arguments.name)
    if arguments.print_key:
        print(client.keys.recovery(client.name))
        return
    sshkeys.unlock(client)
    print(f"{client.name} has opened its data, and is starting")


def add_to(top: Commands) -> None:
    add(top, "discover", "list the installers that are waiting; needs no stack", _discover).add_argument(
        "--network",
        action="append",
        default=[],
        metavar="CIDR",
        help=f"ask each address there, at most a /{discovery.WIDEST}; repeatable. "
        "Default: a broadcast on this machine's networks",
    )
    check = add(top, "check", "check that a device is what its board promises", _check)
    check.add_argument("name", metavar="NAME")
    check.add_argument("--json", action="store_true", help="print JSON")
    unlock = add(top, "unlock", "send the recovery key to a device whose TPM does not open its data", _unlock)
    unlock.add_argument("name", metavar="NAME")
    unlock.add_argument("--print-key", action="store_true", help="print the key instead, for `cryptsetup open`")
