"""A board in QEMU with real firmware, on disk files of the test's own. Its network reaches nothing but the test."""

import os
import re
import runpy
import socket
import subprocess
import threading
import time
import uuid
import zlib
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from monok8s.model.board import Board
from monok8s_pulumi.build import builder, bundles, docker
from monok8s_pulumi.lab import qemu
from monok8s_pulumi.workstation import sources

# As the guest sees them.
GUEST, TFTP_SERVER, HTTP_SERVER = "10.0.2.15", "10.0.2.2", "10.0.2.100"
ENVIRONMENT_SIZE = 0x40000
_FLASH_SIZE = 64 << 20
_PROMPT = r"(?m)^=> "
# QEMU frees the last one late.
_PIS_USB_DISK = "usb-storage,id=plugged,drive=disk,port=1,share-rw=on"
_emulator = SimpleNamespace(**runpy.run_path(str(sources.ROOT / "image/boards/qemu/emulator.py")))


@cache
def image() -> str:
    bundles.ensure_image(build := qemu.build())
    return build.tag


def _docker_run(program: str, folders: set[Path], *options: str) -> list[str]:
    """Each folder has the same path inside."""
    volumes = [f"--volume={folder}:{folder}" for folder in sorted(folders)]
    user = f"--user={os.getuid()}:{os.getgid()}"
    return ["run", "--rm", "--interactive", user, *volumes, *options, f"--entrypoint={program}", image()]


def run_python(folder: Path, code: str) -> str:
    """Runs it in the folder, where mkimage is at hand and `fit` and `monok8s` can be imported."""
    paths = f"--env=PYTHONPATH={sources.ROOT}/node-runtime:{sources.ROOT}/image/build"
    command = _docker_run("python3", {folder, sources.ROOT}, "--network=none", paths, f"--workdir={folder}")
    return docker.call(*command, "-B", "-", stdin=code.encode())


def redundant_u_boot(folder: Path) -> Path:
    """For arm64. It stores no environment, and `env import` behaves as on a board that stores two."""
    builder.ensure()
    context = Path(__file__).with_name("redundant-u-boot")
    docker.build(f"--build-arg=BUILDER={builder.IMAGE}", "--network=host", f"--output={folder}", context)
    return folder / "u-boot.bin"


def enrolled(folder: Path, certificate: bytes) -> Path:
    """OVMF's variables with Secure Boot on, Microsoft's certificates, and this one."""
    (folder / "own.cer").write_bytes(certificate)
    files = ("--input=/usr/share/OVMF/OVMF_VARS_4M.ms.fd", f"--output={folder}/variables.fd")
    command = _docker_run("virt-fw-vars", {folder}, "--network=none")
    docker.call(*command, *files, "--add-db", str(uuid.uuid4()), folder / "own.cer")
    return folder / "variables.fd"


def blank_disk(path: Path, size: int = 12 << 30) -> Path:
    with path.open("wb") as file:
        file.truncate(size)
    return path


def copy_disk(source: Path, target: Path) -> Path:
    subprocess.run(["cp", "--sparse=always", "--reflink=auto", source, target], check=True)
    return target


def write_environment(path: Path, variables: dict[str, str]) -> Path:
    """arm64's second flash chip. U-Boot then has these variables and none of its defaults."""
    body = b"".join(f"{name}={value}\0".encode() for name, value in variables.items())
    body = body.ljust(ENVIRONMENT_SIZE - 4, b"\0")
    path.write_bytes(zlib.crc32(body).to_bytes(4, "little") + body)
    os.truncate(path, _FLASH_SIZE)
    return path


def read_environment(path: Path) -> dict[str, str]:
    with path.open("rb") as file:
        checksum, body = file.read(4), file.read(ENVIRONMENT_SIZE - 4)
    assert zlib.crc32(body).to_bytes(4, "little") == checksum, "the environment's CRC is wrong"
    return dict(entry.split("=", 1) for entry in body.partition(b"\0\0")[0].decode().split("\0"))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _disk_source(disk: Path, write_log: Path | None, snapshot: bool, read_only: bool) -> str:
    if not write_log:
        return f"format=raw,file={disk}" + ",snapshot=on" * snapshot + ",readonly=on" * read_only
    assert not (snapshot or read_only), "a recording needs a disk that is written"
    write_log.write_bytes(b"")
    log = f"log.driver=file,log.filename={write_log},log.cache.no-flush=on,log-super-update-interval=1"
    return f"driver=blklogwrites,file.driver=file,file.filename={disk},log-sector-size=512,{log}"


def _without_u_boot(board: Board, kernel: Path, initramfs: Path, arguments: str) -> list[str]:
    start = ("-kernel", str(kernel), "-initrd", str(initramfs), "-append", arguments)
    return [*_emulator.bare(board.architecture, kvm=False), "-m", "4G", *start]


def _stick(board: Board, file: Path) -> list[str]:
    if not board.uefi:
        return _emulator.usb_stick(board.architecture, str(file))
    # It can be written, as a real one can.
    return _emulator.disk("stick", f"format=raw,snapshot=on,file={file}", "STICK", "usb", ",bootindex=0")


class Machine:
    """Switched on when made, and off at the end of a `with`. It lives through its own resets.

    snapshot      writes last until the power is cut, and never reach `disk`
    write_log     a file that records every write and flush, for support.writelog
    environment   a file from write_environment
    u_boot        a file to start in place of Debian's U-Boot
    linux         a kernel, its initramfs and its arguments, to start with no U-Boot and no PCI
    tftp          a folder that TFTP_SERVER serves
    http_port     a port on 127.0.0.1 that the guest reaches at HTTP_SERVER:80
    raspberry_pi  a folder with u-boot.bin and qemu.dtb, for a Pi 4 with the disk as its card or on `usb`. No network
    secure_boot   a file from `enrolled`
    tpm           a file for the memory of a TPM, which starts cleared if the file is missing
    bus           how the disk is attached, with any options of QEMU's for it after a comma
    cd            an ISO image, which UEFI tries first
    cards         the model of each network card. The first one leads to the test
    ssh_port      the port on 127.0.0.1 that leads to the guest's 22; a free one by default
    """

    def __init__(
        self,
        board: Board,
        disk: Path,
        *,
        usb: Path | None = None,
        second_disk: Path | None = None,
        environment: Path | None = None,
        tftp: Path | None = None,
        http_port: int | None = None,
        ssh_port: int | None = None,
        write_log: Path | None = None,
        snapshot: bool = False,
        read_only: bool = False,
        u_boot: Path | None = None,
        linux: tuple[Path, Path, str] | None = None,
        raspberry_pi: Path | None = None,
        secure_boot: Path | None = None,
        tpm: Path | None = None,
        bus: str = "",
        cd: Path | None = None,
        cards: tuple[str, ...] = (),
    ) -> None:
        self.ssh_port = ssh_port or _free_port()
        self.name = f"monok8s-test-qemu-{uuid.uuid4().hex[:12]}"
        network = f"user,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{self.ssh_port}-{GUEST}:22"
        network += f",tftp={tftp}" + ",bootfile=installer.efi" * bool(board.uefi) if tftp else ""
        firmware = _emulator.uefi if board.uefi else _emulator.board
        is_pc = board.uefi and board.architecture == "amd64"
        bus, comma, options = (bus or ("nvme" if is_pc else "virtio")).partition(",")
        card, *idle = cards or ("e1000e" if is_pc else "virtio-net-pci",)
        network += f",guestfwd=tcp:{HTTP_SERVER}:80-cmd:nc -N 127.0.0.1 {http_port}" if http_port else ""
        program, *arguments = [
            *(_without_u_boot(board, *linux) if linux else firmware(board.architecture, kvm=False)),
            *_emulator.disk("disk", _disk_source(disk, write_log, snapshot, read_only), "SYSTEM", bus, comma + options),
            *(_emulator.disk("second", f"format=raw,file={second_disk}", "SECOND") if second_disk else ()),
            *_emulator.network(network, "52:54:00:12:34:56", card),
            *(
                word
                for model in idle
                for word in _emulator.network("hubport,hubid=1", "52:54:00:12:34:57", model, "idle")
            ),
            *(_emulator.cd(str(cd)) if cd else ()),
            *(_stick(board, usb) if usb else ()),
            *(("-drive", f"if=pflash,index=1,format=raw,file={environment}") if environment else ()),
        ]
        if secure_boot:
            arguments = [re.sub(r"/\S*VARS_4M.fd", str(secure_boot), word) for word in arguments]
            arguments = [word.replace("CODE_4M", "CODE_4M.secboot") for word in arguments]
            arguments += ["-machine", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"]
        if raspberry_pi:
            start = ("-kernel", str(raspberry_pi / "u-boot.bin"), "-dtb", str(raspberry_pi / "qemu.dtb"))
            card = ("-drive", f"if=sd,{_disk_source(disk, write_log, snapshot, read_only)}")
            if bus == "usb":
                card = ("-blockdev", f"driver=file,node-name=disk,filename={disk}", "-device", _PIS_USB_DISK)
            ports = ("-display", "none", "-serial", "null", "-serial", "mon:stdio")
            arguments = ["-machine", "raspi4b", *start, *card, *ports]
        if u_boot:
            arguments[arguments.index("-bios") + 1] = str(u_boot)
        if linux:
            arguments = [re.sub(r"-pci\b", "-device", word).removesuffix(",romfile=") for word in arguments]
        if tpm:
            program, *arguments = _emulator.with_tpm([program, *arguments], board.architecture, str(tpm))
        files = (
            tpm,
            disk,
            usb,
            cd,
            second_disk,
            environment,
            tftp,
            write_log,
            u_boot,
            raspberry_pi,
            secure_boot,
            *(linux or ())[:2],
        )
        folders = {file.parent for file in files if file}
        command = _docker_run(program, folders, f"--name={self.name}", "--network=host", "--cap-drop=ALL")
        self.log = disk.with_name(f"{disk.name}.console")
        self.console, self._position, self._ended = "", 0, False
        self._changed = threading.Condition()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._process = subprocess.Popen(["docker", *command, *arguments], bufsize=0, **pipes)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> "Machine":
        return self

    def __exit__(self, *_: object) -> None:
        self.power_cut()

    def _read(self) -> None:
        with self.log.open("ab", buffering=0) as log:
            while not self._ended:
                output = self._process.stdout.read(65536)
                log.write(output)
                with self._changed:
                    self.console += output.decode(errors="replace").replace("\r", "")
                    self._ended = not output
                    self._changed.notify_all()

    def expect(self, pattern: str, timeout: float = 120) -> re.Match[str]:
        """Searches what the console has shown since the last match."""
        deadline, compiled = time.monotonic() + timeout, re.compile(pattern)
        with self._changed:
            while not (match := compiled.search(self.console, self._position)):
                left = deadline - time.monotonic()
                why = "QEMU ended" if self._ended else f"{timeout} s passed"
                assert left > 0 and not self._ended, f"{why} without {pattern!r} ({self.log}):\n{self.console[-3000:]}"
                assert "UEFI Interactive Shell" not in self.console, f"nothing started:\n{self.console[-3000:]}"
                self._changed.wait(left)
            self._position = match.end()
            return match

    def type(self, line: str) -> None:
        self._process.stdin.write(f"{line}\n".encode())

    def replug(self) -> None:
        """A Pi's USB disk. QEMU's controller reports it once, to U-Boot, and not again after Linux's reset."""
        self.expect("dwc2 .*Not connected", 900)
        # Control-A and C lead to QEMU's monitor, and back.
        self.type("\x01cdevice_del plugged")
        self.expect(r"device_del plugged.*\n[\s\S]*?\(qemu\) ")
        self._process.stdin.write(f"device_add {_PIS_USB_DISK}\n\x01c".encode())
        self.expect("sd 0:0:0:0")

    def stop_autoboot(self) -> None:
        self.expect("stop autoboot")
        self._process.stdin.write(b" ")
        self.expect(_PROMPT)

    def command(self, line: str, timeout: float = 120) -> str:
        """What a line at U-Boot's prompt prints."""
        start = self._position
        self.type(line)
        end = self.expect(r"\n=> ", timeout).start()
        return self.console[start:end].partition("\n")[2]

    def enter(self, lines: list[str]) -> None:
        """Types lines at U-Boot's prompt, of which the last starts something."""
        for line in lines[:-1]:
            self.command(line)
        self.type(lines[-1])

    def power_cut(self) -> None:
        """The host keeps what QEMU has written, flushed or not. support.writelog gives the harsher cases."""
        # The container may not exist yet.
        while self._process.poll() is None:
            subprocess.run(["docker", "kill", self.name], capture_output=True, check=False)
            self._reader.join(1)
        self._reader.join()
        self._process.stdin.close()
        self._process.stdout.close()
