"""Generates the scripts that U-Boot runs, and the lines that a person types at its prompt.

No upgrade replaces the boot script, so what it hands to a slot's script is a stored format: `mk_fit` (the address of
the slot's FIT), `mk_slot`, `mk_install`, and `mk_on_trial` (1 or unset). A slot's script sets no `mk_` variable.

The text suits the old hush parser, which gets a list with both && and || wrong, and `exit` in nested scripts too.
"""

from ipaddress import IPv4Address, IPv4Interface
from typing import NamedTuple

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.boot.rules import bootstate, layout
from monok8s.boot.rules.layout import SECTOR
from monok8s.model.board import Board, UBoot
from monok8s.model.slot import Slot

BOOT_SCRIPT = "/boot.scr"
RESCUE_KERNEL = "/boot/Image.gz"
INSTALLER = "installer.itb"
MAX_KERNEL = 64 * MIB
MAX_FIT = layout.fixed("kernelA").size
MAX_TREE = 2 * MIB
# Not every U-Boot can do arithmetic, so a FIT's length is rounded up to one of these.
_FIT_MIBS = (128, 112, 96, 80, 64, 56, 48, 40, 32, 28, 24, 20, 16, 14, 12, 10, 8, 6, 4, 2, 1)
_SCANS = {"nvme": ["nvme scan"], "scsi": ["scsi scan"], "usb": ["usb start"], "virtio": ["virtio scan"], "mmc": []}
# The CRC-32 of any data that is followed by its own. The byte order in which U-Boot stores it depends on the build.
_CRC_RESIDUES = ("0x2144df1c", "0x1cdf4421")


class Memory(NamedTuple):
    """Where each thing is loaded."""

    script: range
    record: range
    kernel: range
    fit: range
    ramdisk: range
    tree: range


def _settings(board: Board) -> UBoot:
    if not board.uboot:
        raise Failure(f"the board {board.name} has no U-Boot; name one with `uboot` in its board.json")
    return board.uboot


def memory(board: Board) -> Memory:
    def area(address: str, offset: int, size: int) -> range:
        return range(int(address, 16) + offset, int(address, 16) + offset + size)

    settings = _settings(board)
    return Memory(
        script=area(settings.scratch_address, 0, MIB // 2),
        record=area(settings.scratch_address, MIB // 2, MIB // 2),
        kernel=area(settings.kernel_address, 0, MAX_KERNEL),
        fit=area(settings.fit_address, 0, MAX_FIT),
        ramdisk=area(settings.fit_address, MAX_FIT, MAX_FIT),
        tree=area(settings.fit_address, 2 * MAX_FIT, MAX_TREE),
    )


def _if(condition: str, then: list[str], otherwise: list[str] | None = None) -> list[str]:
    alternative = ["else", *(f"  {line}" for line in otherwise)] if otherwise else []
    return [f"if {condition}; then", *(f"  {line}" for line in then), *alternative, "fi"]


def _is(variable: str, value: str) -> str:
    return f'test "${{{variable}}}" = "{value}"'


def _is_set(variable: str) -> str:
    return f'test -n "${{{variable}}}"'


def _is_slot(variable: str) -> str:
    return " || ".join(_is(variable, slot) for slot in Slot)


def _unset(*variables: str) -> list[str]:
    return [f"setenv {variable}" for variable in variables]


def _text(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _load(board: Board, address: int, path: str) -> str:
    settings = _settings(board)
    return f"load {settings.interface} {settings.device}:1 {address:#x} {path}"


def _transfer(board: Board, verb: str, record: int) -> str:
    sector = (layout.fixed("bootstate").start + record) // SECTOR
    return f"{_settings(board).interface} {verb} {memory(board).record.start:#x} {sector:#x} 1"


def _import(board: Board, *variables: str) -> str:
    """The command that imports a record. It fails on a wrong CRC, and keeps variables that the record lacks."""
    record, names = memory(board).record.start, " ".join(variables)
    if not _settings(board).redundant_environment:
        return f"env import -c {record:#x} {SECTOR:#x} {names}"
    # Such a U-Boot skips a flag byte behind the CRC. The disk's records have none, so a copy gets the gap.
    copy = record + SECTOR
    spread = f"cp.b {record:#x} {copy:#x} 4 && cp.b {record + 4:#x} {copy + 5:#x} {SECTOR - 4:#x}"
    return f"{spread} && env import -c {copy:#x} {SECTOR + 1:#x} {names}"


def _read_record(board: Board, record: int, *variables: str) -> str:
    return f"{_transfer(board, 'read', record)} && {_import(board, *variables)}"


def _read_state(board: Board) -> list[str]:
    """Lines that read the boot state, and set mk_valid if a copy is valid."""
    variables = ("mk_format", "mk_committed", "mk_fallback", "mk_install")
    lines = ["setenv mk_valid 0"]
    for copy in bootstate.COPIES:
        readable = f"{_read_record(board, copy, *variables)} && {_is('mk_format', bootstate.FORMAT)}"
        accept = _if(_is_slot("mk_committed"), ["setenv mk_valid 1"])
        lines += _if(_is("mk_valid", "0"), [*_unset(*variables), *_if(readable, accept)])
    return lines


def _start_slot(board: Board, variable: str) -> list[str]:
    """Lines that start the slot which the variable names. They return only if it does not start."""
    read, fit = f"{_settings(board).interface} read ${{mk_fit}} ${{mk_start}}", memory(board).fit.start
    lines = [f"setenv mk_slot ${{{variable}}}", f"setenv mk_fit {fit:#x}", *_unset("mk_sectors")]
    for slot in Slot:
        start = layout.fixed(f"kernel{slot}").start // SECTOR
        lines.append(f"if {_is('mk_slot', slot)}; then setenv mk_start {start:#x}; fi")
    rounding = [
        f"if itest ${{mk_size}} -le {mibs * MIB:#x}; then setenv mk_sectors {mibs * MIB // SECTOR:#x}; fi"
        for mibs in _FIT_MIBS
    ]
    return [
        *lines,
        *_if(f"{read} 1 && fdt addr ${{mk_fit}} && fdt header get mk_size totalsize", rounding),
        *_if(f"{_is_set('mk_sectors')} && {read} ${{mk_sectors}}", ["source ${mk_fit}:script"]),
        'echo "monok8s: slot ${mk_slot} did not start"',
    ]


def _try_trial(board: Board) -> list[str]:
    start = ['echo "monok8s: starting slot ${mk_trial} on trial"', "setenv mk_on_trial 1"]
    # A trial that cannot be erased would be tried for ever.
    judge = _if(
        _import(board, "mk_trial"),
        ['echo "monok8s: the trial cannot be erased, so it is not started"'],
        start + _start_slot(board, "mk_trial"),
    )
    erase = [f"mw.b {memory(board).record.start:#x} 0 {SECTOR:#x}", _transfer(board, "write", bootstate.TRIAL)]
    read_back = _if(_transfer(board, "read", bootstate.TRIAL), judge)
    armed = _if(_is_slot("mk_trial"), erase + read_back)
    return [*_unset("mk_trial"), *_if(_read_record(board, bootstate.TRIAL, "mk_trial"), armed), *_unset("mk_on_trial")]


def _try_unless_bad(board: Board, variable: str) -> list[str]:
    lines = _unset("mk_good")
    for slot in Slot:
        marked = _read_record(board, bootstate.BAD[slot], "mk_bad")
        judge = _if(marked, [f'echo "monok8s: slot {slot} is marked bad"'], [f"setenv mk_good {slot}"])
        lines += _if(_is(variable, slot), judge)
    return lines + _if(_is_set("mk_good"), ['echo "monok8s: starting slot ${mk_good}"', *_start_slot(board, "mk_good")])


def _start_gzipped_rescue(board: Board) -> list[str]:
    areas = memory(board)
    packed, kernel, result = areas.fit.start, areas.kernel.start, areas.record.start
    boot = [f"booti {kernel:#x} - ${{fdtcontroladdr}}"]
    for name in _settings(board).device_tree_names[:1]:
        boot = _if(
            _load(board, areas.tree.start, f"/boot/{name}"), [f"booti {kernel:#x} - {areas.tree.start:#x}"], boot
        )
    # U-Boot's unzip ignores gzip's CRC, and a damaged kernel would hang.
    checked = [
        f"setexpr mk_end {kernel:#x} + ${{filesize}}",
        "cp.b ${mk_trailer} ${mk_end} 4",
        "setexpr mk_size ${filesize} + 4",
        f"mw.l {result:#x} 0",
        f"crc32 {kernel:#x} ${{mk_size}} {result:#x}",
        *_if(" || ".join(f"itest.l *{result:#x} == {residue}" for residue in _CRC_RESIDUES), boot),
    ]
    unpack = f"unzip {packed:#x} {kernel:#x} {MAX_KERNEL:#x}"
    trailer = f"setexpr mk_trailer {packed - 8:#x} + ${{filesize}}"
    return _if(f"{_load(board, packed, RESCUE_KERNEL)} && {trailer} && {unpack}", checked)


def _try_rescue(board: Board) -> list[str]:
    partition = f"{board.disk}{'p' if board.disk[-1].isdigit() else ''}1"
    if board.architecture == "arm64":
        start = _start_gzipped_rescue(board)
    else:
        kernel = memory(board).kernel.start
        start = _if(_load(board, kernel, RESCUE_KERNEL), [f"zboot {kernel:#x} ${{filesize}}"])
    return [
        'echo "monok8s: starting the rescue system"',
        f'setenv bootargs "{_settings(board).bootargs} root={partition} monok8s.rescue=1"',
        *start,
        'echo "monok8s: the rescue system did not start"',
    ]


def _last_resort(board: Board) -> list[str]:
    return [f"run {name}"] if (name := _settings(board).last_resort) else []


def boot_script(board: Board) -> str:
    """Makes the choice of `bootstate.choose`, and goes on to the next candidate when one does not start."""
    settings = _settings(board)
    slots = [*_try_trial(board), *_try_unless_bad(board, "mk_committed"), *_try_unless_bad(board, "mk_fallback")]
    choose = [*_read_state(board), *_if(_is("mk_valid", "1"), slots, ['echo "monok8s: there is no boot state"'])]
    select = f"{settings.interface} dev {settings.device}"
    notice = 'echo "monok8s: reading the boot state, where a bad CRC is normal for a record that is not set"'
    return _text([notice, "setenv verify yes", *_if(select, choose), *_try_rescue(board), *_last_resort(board)])


def _add_argument(variable: str, argument: str) -> list[str]:
    return _if(_is_set(variable), [f'setenv bootargs "${{bootargs}} {argument}"'])


def _fit_address_is(node_and_property: str, address: int) -> str:
    """A test of a load address. No hash covers those, and a kernel started at a damaged one hangs."""
    return f"fdt get value monok8s_value {node_and_property} && itest ${{monok8s_value}} == {address:#x}"


def _boot_fit(board: Board, fit: str) -> list[str]:
    """Lines that boot a FIT image. Both bootm and imxtract check the hash of each image that they use."""
    lines = [
        *_add_argument("serial_number", "monok8s.serial=${serial_number}"),
        *_add_argument("monok8s_args", "${monok8s_args}"),
        "setenv verify yes",
    ]
    areas = memory(board)
    if board.architecture == "arm64":
        has_tree = "fdt get value monok8s_value /configurations/boot fdt"
        # Named, because some builds ignore the default and take the one whose tree matches their own.
        named = f"{fit}#boot"
        own_tree = _if(_fit_address_is("/images/fdt load", areas.tree.start), [f"bootm {named}"])
        start = _if(has_tree, own_tree, [f"bootm {named} {named} ${{fdtcontroladdr}}"])
        placed = [_fit_address_is(f"/images/kernel {name}", areas.kernel.start) for name in ("load", "entry")]
        return lines + _if(" && ".join([f"fdt addr {fit}", *placed]), start)
    # On x86 bootm wants a kernel that was taken apart, so the bzImage goes to zboot.
    kernel, ramdisk = f"{areas.kernel.start:#x}", f"{areas.ramdisk.start:#x}"
    unpack = [
        f"imxtract {fit} kernel {kernel}",
        "setenv monok8s_kernel_size ${filesize}",
        f"imxtract {fit} ramdisk {ramdisk}",
    ]
    return lines + _if(" && ".join(unpack), [f"zboot {kernel} ${{monok8s_kernel_size}} {ramdisk} ${{filesize}}"])


def slot_script(board: Board) -> str:
    own = f"monok8s.disk={board.disk.rpartition('/')[2]} monok8s.slot=${{mk_slot}} monok8s.install=${{mk_install}}"
    arguments = [
        f'setenv bootargs "{_settings(board).bootargs} {own}"',
        *_add_argument("mk_on_trial", "monok8s.trial=1"),
    ]
    return _text(arguments + _boot_fit(board, "${mk_fit}"))


def installer_script(board: Board) -> str:
    settings = _settings(board)
    return _text([f'setenv bootargs "{settings.bootargs}"', *_boot_fit(board, settings.fit_address)])


def bootcmd(board: Board) -> str:
    script = memory(board).script.start
    start = f"if {_load(board, script, BOOT_SCRIPT)}; then source {script:#x}; fi"
    return "; ".join([*_SCANS[_settings(board).interface], start, *_last_resort(board)])


def usb_lines(board: Board) -> list[str]:
    fit = _settings(board).fit_address
    return ["usb start", f"load usb 0:1 {fit} /{INSTALLER} && usb stop && source {fit}:script"]


def tftp_lines(board: Board, *, server: str, address: str, path: str = INSTALLER) -> list[str]:
    """The lines that load the installer by TFTP. `address` may have a prefix length; without one, DHCP is used."""
    try:
        server_ip, own = IPv4Address(server), IPv4Interface(address) if address else None
    except ValueError as error:
        raise Failure(f"{error}; U-Boot needs IPv4 addresses, such as 192.168.1.10") from None
    if not (path.isascii() and 0 < len(path) < 128 and all(c.isalnum() or c in "._-+/" for c in path)):
        raise Failure(f"U-Boot cannot ask for {path!r}; use up to 127 letters, digits and . _ - + /")
    if own:
        network = [f"setenv ipaddr {own.ip}", *([f"setenv netmask {own.netmask}"] if "/" in address else [])]
    else:
        network = ["setenv autoload no", "dhcp"]
    fit = _settings(board).fit_address
    # This also finds a virtio network card.
    scan = _SCANS["virtio"] if _settings(board).interface == "virtio" else []
    # serverip comes after dhcp, which may name a server of its own.
    return [*scan, *network, f"setenv serverip {server_ip}", f"tftpboot {fit} {path} && source {fit}:script"]
