"""The boot script under real U-Boot. The Mono's runs on arm64 QEMU, with only its disk's interface swapped."""

import itertools
import os
import random
import re
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from monok8s.base import documents
from monok8s.base.units import MIB
from monok8s.boot.rules import bootstate, layout
from monok8s.boot.rules.bootstate import BAD, COPIES, ERASED, TRIAL, BootState, Choice, bad_mark, trial_mark
from monok8s.boot.rules.layout import SECTOR
from monok8s.boot.uboot import scripts as uboot
from monok8s.model.board import Board
from monok8s.model.hardware import Hardware
from monok8s.model.slot import Slot
from monok8s_pulumi.build import docker
from monok8s_pulumi.workstation import boards
from support.lab import qemu, writelog

A, B = Slot.A, Slot.B
REDUNDANT = "redundant-environment"
RECORDS = (*COPIES, TRIAL, *BAD.values())
ECHO = 'echo "ran FIT-of-SLOT as ${mk_slot} trial=${mk_on_trial} install=${mk_install}."\n'
RAMDISK = random.Random(0).randbytes(4096)
# An Image's header, then a call of PSCI's SYSTEM_RESET.
ARM64_KERNEL = struct.pack(
    "<2I6Q4sI3I", 0x14000010, 0, 0, 8192, 10, 0, 0, 0, b"ARM\x64", 0, 0x52800120, 0x72B08000, 0xD4000002
)
ARM64_KERNEL += random.Random(1).randbytes(4096)
BZIMAGE_HEADER = bytes(0x202) + b"HdrS" + random.Random(1).randbytes(4096)
MAKE_IMAGES = """
import gzip, subprocess
from pathlib import Path
from ubootfiles import script_image, write_fit
from monok8s.base import documents
from monok8s.boot.uboot import scripts as uboot
from monok8s.model.board import Board

board = documents.decode(Path("board.json").read_bytes(), Board, "the board")
def write(out, script, kernel="kernel", ramdisk="ramdisk", tree=None):
    write_fit(board, kernel=Path(kernel), ramdisk=Path(ramdisk), device_tree=tree, script=script, out=Path(out))

script_image(board, uboot.boot_script(board), Path("boot/boot.scr"))
for slot in "AB":
    write(f"echo{slot}.itb", Path("echo").read_text().replace("SLOT", slot))
write("large.itb", Path("echo").read_text().replace("SLOT", "A"), ramdisk="large")
subprocess.run(["dtc", "-o", "tree.dtb"], input=b'/dts-v1/; / { model = "a tree of its own"; };', check=True)
tree = Path("tree.dtb") if board.uboot.device_tree_names else None
kernel = "kernel" if board.architecture == "arm64" or not Path("linux").exists() else "/probe/vmlinuz"
for name in ("slot.itb", "again.itb"):
    write(name, uboot.slot_script(board), kernel, tree=tree)
write("usb/installer.itb", uboot.installer_script(board), kernel, tree=tree)
content = Path(kernel).read_bytes()
Path("Image.gz").write_bytes(gzip.compress(content) if board.architecture == "arm64" else content)
"""


def flipped(content: bytes, offset: int) -> bytes:
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


def torn(record: bytes) -> bytes:
    """Its values are all still there."""
    return flipped(record, SECTOR - 1)


def state(committed: Slot, fallback: Slot | None = None, install: str = "one") -> bytes:
    return BootState(committed, fallback, install).pack()


def partitioned(path: Path, table: str, start: int, tree: Path, size: int) -> None:
    subprocess.run(["sfdisk", "--quiet", "--no-tell-kernel", path], input=table.encode(), check=True)
    format_partition(path, start, tree, size)


def format_partition(path: Path, start: int, tree: Path, size: int) -> None:
    subprocess.run(
        ["mke2fs", "-qF", "-text4", f"-Eoffset={start},nodiscard", "-d", tree, path, f"{size >> 10}k"], check=True
    )


class Bench(NamedTuple):
    board: Board
    folder: Path

    @property
    def disk(self) -> Path:
        return self.folder / "disk.img"

    def file(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def write(self, offset: int, content: bytes) -> None:
        with self.disk.open("r+b") as disk:
            os.pwrite(disk.fileno(), content, offset)

    def records(self) -> dict[int, bytes]:
        with self.disk.open("rb") as disk:
            return {at: os.pread(disk.fileno(), SECTOR, layout.fixed("bootstate").start + at) for at in RECORDS}

    def set_records(self, records: dict[int, bytes]) -> None:
        for offset in RECORDS:
            self.write(layout.fixed("bootstate").start + offset, records.get(offset, ERASED))

    def set_fit(self, slot: Slot, content: bytes) -> None:
        self.write(layout.fixed(f"kernel{slot}").start, content)

    def set_rescue(self, kernel: bytes | None) -> None:
        file = self.folder / f"boot{uboot.RESCUE_KERNEL}"
        file.unlink(missing_ok=True)
        if kernel:
            file.write_bytes(kernel)
        format_partition(self.disk, layout.fixed("boot").start, self.folder / "boot", 48 * MIB)

    def machine(self, **options) -> qemu.Machine:
        own = self.folder / "u-boot.bin"
        return qemu.Machine(self.board, self.disk, u_boot=own if own.exists() else None, **options)

    @contextmanager
    def prompt(self, **options):
        with self.machine(**options) as machine:
            machine.stop_autoboot()
            # The tests change the disk behind U-Boot's back.
            machine.command("blkcache configure 0 0; setenv recovery echo ran the last resort")
            yield machine


def board_named(name: str) -> Board:
    board = boards.described("qemu-arm64" if name == REDUNDANT else name)
    return replace(board, uboot=replace(board.uboot, interface="virtio", redundant_environment=name == REDUNDANT))


@pytest.fixture(
    scope="module", params=["qemu", "qemu-arm64", "mono-gateway", pytest.param(REDUNDANT, marks=pytest.mark.full)]
)
def built(request, tmp_path_factory) -> Bench:
    bench = Bench(board_named(request.param), folder := tmp_path_factory.mktemp(request.param))
    (folder / "boot/boot").mkdir(parents=True)
    (folder / "usb").mkdir()
    (folder / "board.json").write_bytes(documents.encode(bench.board))
    (folder / "kernel").write_bytes(ARM64_KERNEL if bench.board.architecture == "arm64" else BZIMAGE_HEADER)
    (folder / "ramdisk").write_bytes(RAMDISK)
    (folder / "large").write_bytes(bytes(21 * MIB))
    (folder / "echo").write_text(ECHO)
    if boards.workstation_architecture() == "amd64":
        (folder / "linux").touch()
    if request.param == REDUNDANT:
        qemu.redundant_u_boot(folder)
    qemu.run_python(folder, MAKE_IMAGES)
    for name in bench.board.uboot.device_tree_names:
        (folder / "boot/boot" / name).write_bytes(bench.file("tree.dtb"))
    table = layout.sfdisk_script(qemu.blank_disk(bench.disk).stat().st_size)
    partitioned(bench.disk, table, layout.fixed("boot").start, folder / "boot", 48 * MIB)
    stick = qemu.blank_disk(folder / "stick.img", 40 * MIB)
    partitioned(stick, "label: dos\nstart=2048\n", MIB, folder / "usb", 39 * MIB)
    return bench


@pytest.fixture
def bench(built) -> Bench:
    for slot in Slot:
        built.set_fit(slot, built.file(f"echo{slot}.itb"))
    built.set_records({COPIES[0]: state(A, B)})
    built.set_rescue(None)
    return built


def boot(bench: Bench, machine: qemu.Machine) -> str:
    return machine.command(uboot.bootcmd(bench.board))


def started(console: str) -> list[Choice]:
    """Each FIT's script returns, so one boot shows all candidates."""
    found = re.findall(r"ran FIT-of-(.) as (.*) trial=(.*) install", console)
    assert all(own == told and trial in ("", "1") for own, told, trial in found), console
    return [Choice(Slot(slot), trial == "1") for slot, _, trial in found]


def check_choice(bench: Bench, machine: qemu.Machine, records: dict[int, bytes], *, writable: bool = True) -> None:
    bench.set_records(records)
    model, expected = bench.records(), []
    marked = {}

    def read(offset: int) -> bytes:
        return marked.get(offset, model[offset])

    def erase(offset: int) -> None:
        if writable:
            model[offset] = ERASED

    while choice := bootstate.choose(read, erase):
        expected.append(choice)
        if not choice.trial:
            marked[BAD[choice.slot]] = bad_mark(choice.slot)
    console = boot(bench, machine)
    case = {offset // MIB: record.rstrip(b"\0")[4:80] for offset, record in records.items()}
    assert started(console) == expected, f"{case}\n{console}"
    assert bench.records() == model, case
    assert "starting the rescue system" in console
    if expected:
        assert set(re.findall(r"install=(.*)\.", console)) == {bootstate.state(read).install}, case


@pytest.fixture(scope="class")
def machine(built):
    with built.prompt() as running:
        yield running


class TestOnOneUBoot:
    """Variables and RAM stay as the last case left them."""

    def test_the_first_valid_copy_wins(self, bench, machine):
        copies = [
            state(A, B, "first"),
            state(B, None, ""),
            torn(state(A, B, "torn")),
            ERASED,
            bootstate.pack(format="2", committed="B", fallback="A", install="later"),
            bootstate.pack(format="1", committed="C", fallback="A"),
            bootstate.pack(committed="A"),
        ]
        for pair in itertools.product(copies, repeat=2):
            check_choice(bench, machine, dict(zip(COPIES, pair, strict=True)))

    def test_a_record_is_read_only_in_the_form_that_this_u_boot_takes(self, bench, machine):
        own = bench.board.uboot
        flipped_form = replace(own, redundant_environment=not own.redundant_environment)
        other = replace(bench.board, uboot=flipped_form, hardware=Hardware())
        machine.command("virtio scan; virtio dev 0")
        for board, readable in ((bench.board, True), (other, False)):
            lines = (line.strip() for line in uboot.boot_script(board).splitlines())
            read = next(line for line in lines if "env import" in line)
            console = machine.command(f"setenv mk_format; {read} echo 'It is' read; fi")
            assert ("It is read" in console) == readable, console

    def test_trials_bad_marks_and_fallbacks(self, bench, machine):
        states = [state(A), state(A, B), state(B), state(B, A)]
        trials = [trial_mark(A), ERASED, trial_mark(B)]
        for record, trial, a, b in itertools.product(states, trials, (bad_mark(A), ERASED), (bad_mark(B), ERASED)):
            check_choice(bench, machine, {COPIES[0]: record, TRIAL: trial, BAD[A]: a, BAD[B]: b})

    def test_damaged_marks_count_for_nothing_and_a_trial_needs_a_state(self, bench, machine):
        for trial in (trial_mark(B), torn(trial_mark(B)), bootstate.pack(trial="C"), b"\xff" * SECTOR):
            check_choice(bench, machine, {COPIES[1]: state(A, B), TRIAL: trial, BAD[A]: torn(bad_mark(A))})
        check_choice(bench, machine, {COPIES[0]: torn(state(A)), TRIAL: trial_mark(B)})

    def test_a_corrupt_fit_gives_way_to_the_next_candidate(self, bench, machine):
        whole = bench.file("slot.itb")
        places = {
            "magic": 0,
            "length": 4,
            "script": whole.index(b"monok8s.slot="),
            "kernel": whole.index(b"kernel\0") + 2000,
            "ramdisk": whole.index(RAMDISK) + 2000,
        }
        damaged = {part: flipped(whole, offset) for part, offset in places.items()}
        damaged["length"] = whole[:4] + b"\x7f" + whole[5:]
        damaged["second half"] = whole[: len(whole) // 2].ljust(len(whole), b"\0")
        if bench.board.uboot.device_tree_names:
            damaged["tree"] = flipped(whole, whole.index(b"a tree of its own"))
        if bench.board.architecture == "arm64":
            address = uboot.memory(bench.board).kernel.start.to_bytes(4, "big")
            damaged["load address"], damaged["entry"] = (
                flipped(whole, at + 1) for at in (whole.index(address), whole.rindex(address))
            )
        for part, content in damaged.items():
            bench.set_fit(A, content)
            bench.set_records({COPIES[0]: state(A, B)})
            assert started(console := boot(bench, machine)) == [Choice(B, False)], f"{part}\n{console}"
            bench.set_records({COPIES[0]: state(B), TRIAL: trial_mark(A)})
            assert started(console := boot(bench, machine)) == [Choice(B, False)], f"{part}\n{console}"
            assert "slot A did not start" in console

    def test_a_fit_left_in_ram_does_not_pass_for_an_empty_slot(self, bench, machine):
        bench.set_fit(B, ERASED)
        assert started(boot(bench, machine)) == [Choice(A, False)]

    def test_little_more_than_the_fit_is_read(self, bench, machine):
        bench.set_fit(A, large := bench.file("large.itb"))
        console = boot(bench, machine)
        assert started(console)[0] == Choice(A, False)
        assert len(large) <= max(map(int, re.findall(r"(\d+) blocks read", console))) * SECTOR < 1.25 * len(large)

    def test_two_bad_slots_reach_the_rescue_system_and_then_the_last_resort(self, bench, machine):
        bench.set_records({COPIES[0]: state(A, B), BAD[A]: bad_mark(A), BAD[B]: bad_mark(B)})
        kernel = bench.file("Image.gz")
        bench.set_rescue(flipped(kernel, len(kernel) - 100 if bench.board.architecture == "arm64" else 0x1FE))
        console = boot(bench, machine)
        assert not started(console)
        after = console.partition("monok8s: the rescue system did not start")
        assert after[1]
        assert ("ran the last resort" in after[2]) == bool(bench.board.uboot.last_resort)


def test_a_trial_that_cannot_be_erased_is_not_started(bench):
    with bench.prompt(read_only=True) as machine:
        for record, slot in itertools.product((state(A), state(B, A)), Slot):
            check_choice(bench, machine, {COPIES[0]: record, TRIAL: trial_mark(slot)}, writable=False)


def test_a_trial_writes_one_sector_and_an_ordinary_boot_nothing(bench):
    bench.set_records({COPIES[0]: state(A), TRIAL: trial_mark(B)})
    with bench.prompt(write_log=(log := bench.folder / "writes.log")) as machine:
        assert started(boot(bench, machine)) == [Choice(B, True), Choice(A, False)]
        assert started(boot(bench, machine)) == [Choice(A, False)]
    erase = writelog.Write(layout.fixed("bootstate").start + TRIAL, ERASED)
    assert [entry for entry in writelog.entries(log) if isinstance(entry, writelog.Write)] == [erase]


def kernel_arguments(bench: Bench, machine: qemu.Machine) -> set[str] | None:
    """None on arm64, whose kernel here only resets the machine."""
    machine.expect("Starting kernel")
    if bench.board.architecture == "amd64":
        return set(machine.expect(r"Command line: (.*)\n")[1].split())
    machine.expect(r"U-Boot 20\d\d")
    return None


@pytest.mark.parametrize("source", ["trial", "rescue", "usb", "tftp"])
def test_a_kernel_starts(bench, source):
    if bench.board.architecture == "amd64" and boards.workstation_architecture() != "amd64":
        pytest.skip("the QEMU image holds a bzImage only on an amd64 workstation")
    bench.set_fit(B, bench.file("slot.itb"))
    bench.set_records({COPIES[0]: state(A), TRIAL: trial_mark(B)} if source == "trial" else {})
    bench.set_rescue(bench.file("Image.gz"))
    given = "monok8s.serial=S1 monok8s.deadline=60"
    lines, arguments = {
        "trial": (
            [uboot.bootcmd(bench.board)],
            f"monok8s.disk=vda monok8s.slot=B monok8s.install=one monok8s.trial=1 {given}",
        ),
        "rescue": ([uboot.bootcmd(bench.board)], "root=/dev/vda1 monok8s.rescue=1"),
        "usb": (uboot.usb_lines(bench.board), given),
        "tftp": (uboot.tftp_lines(bench.board, server=qemu.TFTP_SERVER, address=""), given),
    }[source]
    with bench.prompt(
        usb=bench.folder / "stick.img" if source == "usb" else None, tftp=bench.folder / "usb"
    ) as machine:
        machine.enter(["setenv serial_number S1; setenv monok8s_args monok8s.deadline=60", *lines])
        if found := kernel_arguments(bench, machine):
            assert found == {*bench.board.uboot.bootargs.split(), *arguments.split()}
        assert ("starting the rescue system" in machine.console) == (source == "rescue")


def test_the_stock_boot_command_finds_the_script(bench):
    with bench.machine() as machine:
        machine.expect("ran FIT-of-A as A")


def test_a_fit_is_reproducible(built):
    assert built.file("slot.itb") == built.file("again.itb")


def test_what_cannot_boot_is_refused(tmp_path):
    board = board_named("qemu-arm64")
    cases = {
        "would overlap": (replace(board.uboot, fit_address="0x42000000"), ARM64_KERNEL, 0),
        "no multiple of 2 MiB": (replace(board.uboot, kernel_address="0x40480000"), ARM64_KERNEL, 0),
        "is no raw arm64 Image": (board.uboot, BZIMAGE_HEADER, 0),
        "the kernel takes 65.0 MiB": (board.uboot, ARM64_KERNEL.ljust(65 * MIB, b"\0"), 0),
        "out.itb takes 128.0 MiB": (board.uboot, ARM64_KERNEL, 128 * MIB),
    }
    write = MAKE_IMAGES.partition("\nscript_image")[0] + "write('out.itb', 'true')"
    for cause, (settings, kernel, ramdisk) in cases.items():
        (tmp_path / "board.json").write_bytes(documents.encode(replace(board, uboot=settings)))
        (tmp_path / "kernel").write_bytes(kernel)
        qemu.blank_disk(tmp_path / "ramdisk", ramdisk)
        with pytest.raises(docker.CommandFailure, match=f"Failure: .*{cause}"):
            qemu.run_python(tmp_path, write)
        assert not (tmp_path / "out.itb").exists()


def test_a_stored_bootcmd_starts_the_first_disk_and_not_a_second_like_it(bench):
    if bench.board.architecture == "amd64" or bench.board.uboot.redundant_environment:
        pytest.skip("this U-Boot stores no environment")
    second = qemu.copy_disk(bench.disk, bench.folder / "second.img")
    bench.set_records({COPIES[0]: state(B, None, "own")})
    variables = {"bootcmd": uboot.bootcmd(bench.board), "bootdelay": "0"}
    flash = qemu.write_environment(bench.folder / "flash.img", variables)
    with qemu.Machine(bench.board, bench.disk, second_disk=second, environment=flash) as machine:
        machine.expect("the rescue system did not start")
    assert started(machine.console) == [Choice(B, False)]
    assert qemu.read_environment(flash) == variables
