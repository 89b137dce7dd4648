"""What can be said of the Mono's scripts without U-Boot. tests/e2e/boot/test_uboot.py runs them."""

import re

import pytest
from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.boot.rules import bootstate
from monok8s.boot.uboot import scripts as uboot
from monok8s.model.hardware import Hardware
from monok8s.model.slot import Slot
from monok8s_pulumi.workstation import boards

MONO = boards.find("mono-gateway").board
TEXTS = {
    "boot": uboot.boot_script(MONO),
    "redundant": uboot.boot_script(
        replace(MONO, hardware=Hardware(), uboot=replace(MONO.uboot, redundant_environment=True))
    ),
    "slot": uboot.slot_script(MONO),
    "installer": uboot.installer_script(MONO),
    "bootcmd": uboot.bootcmd(MONO),
    "usb": "\n".join(uboot.usb_lines(MONO)),
    "dhcp": "\n".join(uboot.tftp_lines(MONO, server="192.0.2.1", address="")),
    "static": "\n".join(uboot.tftp_lines(MONO, server="192.0.2.1", address="192.0.2.2/24", path="a" * 127)),
}
# The vendor's configuration turns each of these on, or leaves it at U-Boot's default of on.
COMMANDS = {
    *("booti", "bootm", "cp.b", "crc32", "dhcp", "echo", "env", "fdt", "itest", "itest.l", "load", "mmc", "mw.b"),
    *("mw.l", "run", "setenv", "setexpr", "source", "test", "tftpboot", "unzip", "usb"),
}
GIVEN = {"bootargs", "bootargs_hwtest", "fdtcontroladdr", "filesize", "monok8s_args", "serial_number"}
HANDED_OVER = {"mk_fit", "mk_slot", "mk_install", "mk_on_trial"}


def commands(text):
    parts = (re.sub(r"^\s*(if|then|else|fi)\b", "", part).split() for part in re.split(r"[;\n]|&&|\|\|", text))
    return [words for words in parts if words]


def variables(text):
    """Those that it reads, apart from the one that it has just had `fdt` set."""
    return set(re.findall(r"\$\{?(\w+)", text)) - set(re.findall(r"fdt get value (\w+)", text))


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_the_text_suits_the_boards_shell(text):
    for line in text.splitlines():
        assert len(line.encode()) < 512 and len(line.split()) < 64
        assert not ("&&" in line and "||" in line)
    assert {words[0] for words in commands(text)} <= COMMANDS
    assert not re.search(r"crc32 -v|env save|mtdparts", text)
    assert {name for name in variables(text) if not name.startswith("mk_")} <= GIVEN


def test_a_slot_relies_only_on_what_every_boot_script_hands_over():
    assert variables(TEXTS["slot"]) - GIVEN == HANDED_OVER
    assert "setenv mk_" not in TEXTS["slot"]
    assert variables(TEXTS["installer"]) <= GIVEN


@pytest.mark.parametrize(("name", "header"), [("boot", 4), ("redundant", 5)])
def test_each_record_is_imported_in_the_form_of_the_boards_environment(name, header):
    """A redundant environment has a flag byte between its CRC and its data."""
    record, start = bootstate.trial_mark(Slot.B), uboot.memory(MONO).record.start
    lines = [line for line in TEXTS[name].splitlines() if "env import" in line]
    assert lines
    for line in lines:
        memory = dict(enumerate(record, start))
        for copy in re.findall(r"cp\.b (\w+) (\w+) (\w+)", line):
            source, target, count = (int(word, 16) for word in copy)
            memory |= {target + offset: memory[source + offset] for offset in range(count)}
        at, size = (int(word, 16) for word in re.search(r"env import -c (\w+) (\w+)", line).groups())
        imported = bytes(memory.get(at + offset, 0xFF) for offset in range(size))
        assert imported[:4] + imported[header:] == record


def test_the_rescue_system_is_told_its_partition():
    assert ' root=/dev/mmcblk0p1 monok8s.rescue=1"' in TEXTS["boot"]


def test_everything_is_loaded_into_the_first_bank():
    assert all(area.start >= 0x80000000 and area.stop <= 0xFBE00000 for area in uboot.memory(MONO))


@pytest.mark.parametrize(
    ("server", "address", "path", "cause"),
    [
        ("tftp.example", "", "a.itb", "IPv4"),
        ("192.0.2.1", "192.0.2.2/40", "a.itb", "IPv4"),
        ("192.0.2.1", "", "my file; reset", "cannot ask for"),
        ("192.0.2.1", "", "", "cannot ask for"),
    ],
)
def test_tftp_lines_refuse_what_u_boot_would_misread(server, address, path, cause):
    with pytest.raises(Failure, match=cause):
        uboot.tftp_lines(MONO, server=server, address=address, path=path)
