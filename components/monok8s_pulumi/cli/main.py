import argparse
import sys
import typing
from pathlib import Path

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.cli import shell
from monok8s_pulumi.cli import (
    backup,
    bundle,
    devices,
    images,
    jointoken,
    media,
    new,
    nodecontrol,
    observe,
    outdated,
    power,
    standalone,
    update,
)
from monok8s_pulumi.cli.commands import Arguments, add, group
from monok8s_pulumi.operations import keys, rollout, seed
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.standalone.keyring import Keyring
from monok8s_pulumi.steps.table import STEPS
from monok8s_pulumi.workstation import cache


def _step(arguments: Arguments) -> None:
    step = STEPS[arguments.name]
    request_type, *_ = typing.get_type_hints(step).values()
    result = step(shell.request(request_type))
    if isinstance(result, str):
        print(result.rstrip("\n"))
    elif result is not None:
        shell.answer(result)


def _ssh(stack: Stack, arguments: Arguments) -> None:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if command and command[0].startswith("-"):
        raise Failure(f"put {command[0]} before the device's name: monok8s ssh [--stack STACK] NAME -- COMMAND")
    sys.exit(stack.client(arguments.name).shell(command))


def _kubeconfig(stack: Stack, _: Arguments) -> None:
    if stack.has_only_a_token:
        print(f"the stack {stack.name} has only joinToken, and so no kubeconfig", file=sys.stderr)
        return
    files.write(cache.kubeconfig(stack.name), stack.kubeconfig, 0o600)
    print(cache.kubeconfig(stack.name))


def _retry(stack: Stack, arguments: Arguments) -> None:
    for name in rollout.retry(stack, arguments.names):
        print(f"{name} will try again; `pulumi up` follows it")


def _remove_lab(stack: Stack, _: Arguments) -> None:
    stack.lab.remove()
    cache.kubeconfig(stack.name).unlink(missing_ok=True)


def _secure_boot(stack: Stack, arguments: argparse.Namespace) -> None:
    held = stack.keys if isinstance(stack, Keyring) else seed.ensure_keys(stack)
    if (new := keys.with_secure_boot(held, arguments.file)) == held:
        return
    if isinstance(stack, Keyring):
        keys.save(stack.file, new)
    else:
        keys.configure(stack, new)


def _rotate(stack: Stack, _: argparse.Namespace) -> None:
    if isinstance(stack, Keyring):
        keys.replace_file(stack, stack.file, keys.rotate(stack))
    else:
        keys.configure(stack, keys.rotate(stack))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="monok8s", description="Looks after the devices of a monok8s stack.")

    top = group(parser)
    new.add_to(top)
    observe.add_to(top)
    update.add_to(top)
    outdated.add_to(top)
    ssh = add(top, "ssh", "open a shell on a device, or run a command there", _ssh)
    ssh.add_argument("name", metavar="NAME")
    ssh.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    add(top, "kubeconfig", "write the stack's kubeconfig into the cache, and print its path", _kubeconfig)
    add(top, "retry", "try a failed node upgrade again", _retry).add_argument("names", nargs="*", metavar="NAME")

    devices.add_to(top)
    power.add_to(top)
    backup.add_to(top)
    images.add_to(top)
    jointoken.add_to(top)
    media.add_to(top)
    bundle.add_to(top)
    nodecontrol.add_to(top)

    key_commands = group(top.add_parser("keys", help="save or restore the stack's keys"))
    for command in (
        add(key_commands, "export", "write the keys, unencrypted", lambda stack, a: keys.export(stack, a.file)),
        add(key_commands, "import", "give saved keys to this stack", lambda stack, a: keys.import_(stack, a.file)),
    ):
        command.add_argument("file", nargs="?", default="-", metavar="FILE", help="default: standard input or output")

    add(key_commands, "secure-boot", "sign for Secure Boot, and write the certificate", _secure_boot).add_argument(
        "file", type=Path, metavar="FILE"
    )
    add(key_commands, "rotate", "replace the SSH keys and the key that signs releases", _rotate)
    standalone.add_to(top, key_commands)

    lab = group(top.add_parser("lab", help="stand in for a hand on a lab device"))
    add(lab, "power-off", "cut its power", lambda stack, a: stack.lab.power_off(a.name)).add_argument("name")
    on = add(lab, "power-on", "switch it on", lambda stack, a: stack.lab.power_on(a.name, installer=a.installer))
    on.add_argument("name")
    on.add_argument("--installer", action="store_true", help="start the installer instead of the disk")
    disk = add(lab, "add-disk", "plug a blank disk in", lambda stack, a: stack.lab.add_disk(a.name, a.serial))
    disk.add_argument("name")
    disk.add_argument("serial")
    add(lab, "remove", "delete the lab and its disks, whatever the state knows of them", _remove_lab)

    step = top.add_parser("step", help="for Pulumi: run one step of the stack")
    step.add_argument("name", choices=STEPS)
    step.set_defaults(action=_step)
    return parser


def main() -> None:
    shell.run(_parser())
