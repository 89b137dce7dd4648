import itertools
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from monok8s.base import documents, paths
from monok8s.base.errors import Failure
from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate
from monok8s.boot.uboot.environment import Environment
from monok8s.hardware import clock, fan, leds, ports, serial
from monok8s.hardware.board import begin
from monok8s.hardware.rules import timesync
from monok8s.hardware.rules.ports import renames
from monok8s.model import clusterenv
from monok8s.model.hardware import Hardware
from monok8s.model.nodeconfig import Network, NodeConfig
from monok8s.model.release import ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.observe import checkup
from monok8s.system import notices, services, sysfs
from monok8s.system.machine import Machine
from monok8s_pulumi.workstation import boards
from unit.node import board
from unit.node.board import HARDWARE, MONO, put
from unit.node.rig import NEW, move_paths

NAMES = {"1ae8000": "eth1", "1aea000": "eth2", "1ae2000": "eth0", "1af0000": "eth3", "1af2000": "eth4"}
LAB, QEMU = boards.find("lab").board, boards.find("qemu").board


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_ports_get_their_names_in_any_order_of_probing_and_beside_a_usb_adapter():
    for order in itertools.permutations([*NAMES, "usb"]):
        found = {f"eth{number}": {address} for number, address in enumerate(order)}
        for old, new in renames(HARDWARE.ports, found):
            assert new not in found
            found[new] = found.pop(old)
        assert all(found[name] == {address} for address, name in NAMES.items())
        assert renames(HARDWARE.ports, found) == []


@pytest.mark.parametrize("driver", ["sdk", "mainline", "nested"])
def test_ports_are_known_with_either_driver_and_a_late_one_is_waited_for(tmp_path, monkeypatch, driver):
    def ip(*command):
        if command[-2] == "name":
            (tmp_path / "class/net" / command[-3]).rename(tmp_path / "class/net" / command[-1])

    monkeypatch.setattr(ports, "run", ip)
    *early, late = NAMES
    for number, address in enumerate(early):
        board.add_interface(tmp_path, f"eth{number}", address, driver)
    threading.Timer(0.3, board.add_interface, (tmp_path, "late", late, driver)).start()
    ports.name(HARDWARE.ports, tmp_path)
    assert all(address in ports.interfaces(tmp_path)[name] for address, name in NAMES.items())


def test_the_fan_follows_the_vendors_curve():
    assert [HARDWARE.fan.pwm(celsius) for celsius in (-5, 40, 60, 80, 99, None)] == [51, 51, 153, 255, 255, 255]


@pytest.mark.parametrize(("numbers", "sensor"), [((0, 1), "cluster_thermal"), ((12, 3), "core_cluster")])
def test_the_fan_is_found_by_name_and_runs_at_full_speed_without_a_sensor(tmp_path, numbers, sensor):
    controller = put(tmp_path / f"class/hwmon/hwmon{numbers[0]}", name="emc2305", pwm1=89)
    thermal = put(tmp_path / f"class/hwmon/hwmon{numbers[1]}", name=sensor, temp1_input=60000)
    put(tmp_path / "class/hwmon/hwmon2", name="ddr", temp1_input=90000)
    stop = threading.Event()
    threading.Thread(target=fan.regulate, args=(HARDWARE.fan, stop, tmp_path, 0.02), daemon=True).start()
    until(lambda: sysfs.number(controller / "pwm1") == 153)
    (thermal / "temp1_input").unlink()
    until(lambda: sysfs.number(controller / "pwm1") == 255)
    stop.set()


def test_the_fan_is_left_at_full_speed_when_its_daemon_is_stopped(tmp_path):
    controller = put(tmp_path / "class/hwmon/hwmon0", name="emc2305", pwm1=89)
    put(tmp_path / "class/hwmon/hwmon1", name="cluster_thermal", temp1_input=30000)
    program = (
        "import sys, pathlib, msgspec; from monok8s.hardware import fan; "
        "fan.serve(msgspec.json.decode(sys.argv[1], type=fan.Fan), pathlib.Path(sys.argv[2]))"
    )
    command = [sys.executable, "-c", program, documents.encode(HARDWARE.fan), tmp_path]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as daemon:
        try:
            until(lambda: sysfs.number(controller / "pwm1") == 51)
        finally:
            daemon.terminate()
    assert sysfs.number(controller / "pwm1") == 255


@pytest.mark.parametrize(
    ("phase", "line", "white", "red"),
    [
        ("up", "", ("255", "none"), ("0", "none")),
        ("booting", "", ("255", "timer"), ("0", "none")),
        ("installer", "", ("0", "none"), ("255", "timer")),
        ("up", "a hwtest_status=fail", ("0", "none"), ("255", "none")),
    ],
)
def test_the_led_shows_the_phase_though_one_colour_is_missing(tmp_path, phase, line, white, red):
    folders = [tmp_path / f"class/leds/status:{colour}" for colour in ("white", "red")]
    for folder in folders:
        put(folder, max_brightness=255, brightness=9, trigger="heartbeat")
    leds.show(HARDWARE, phase, tmp_path, put(tmp_path, cmdline=line) / "cmdline")
    assert [(sysfs.read(led / "brightness"), sysfs.read(led / "trigger")) for led in folders] == [white, red]


@pytest.mark.parametrize(
    ("line", "stored", "magic", "expected"),
    [
        ("monok8s.serial=mt-1 ro", b"other", b"MAGC", "MT-1"),
        ("monok8s.serial=-m/t#\u00e91", b"", b"MAGC", "MT1"),
        ("monok8s.serial=mt 12 ro", b"mt 12", b"MAGC", "MT12"),
        ("monok8s.serial= ro", b"mt-2\0junk", b"MAGC", "MT-2"),
        ("", b"x" * 64, b"MAGC", "X" * 64),
        ("", b"mt-2", b"SFP!", "02:00:00:00:00:0A"),
    ],
)
def test_the_serial_comes_from_the_firmware_the_eeprom_or_the_mac(tmp_path, line, stored, magic, expected):
    board.add_interface(tmp_path, "eth1", "1ae8000")
    board.add_eeprom(tmp_path, stored, magic)
    assert serial.read(MONO, "eth1", tmp_path, put(tmp_path, cmdline=line) / "cmdline") == expected


@pytest.fixture
def clock_set_to(tmp_path, monkeypatch):
    calls = []
    fake = SimpleNamespace(time=lambda: 100, CLOCK_REALTIME=0, clock_settime=lambda _, to: calls.append(to))
    monkeypatch.setattr(clock, "time", fake)
    for name in ("BUILT", "SAVED_TIME", "CLOCK_CHECKED"):
        monkeypatch.setattr(paths, name, tmp_path / name)
    return calls


@pytest.mark.parametrize(
    ("own", "stored", "expected"),
    [
        (MONO, {"BUILT": 200, "SAVED_TIME": 300}, [300]),
        (MONO, {"BUILT": 200, "SAVED_TIME": "torn"}, [200]),
        (MONO, {"BUILT": 50}, []),
        (MONO, {}, []),
        (LAB, {"BUILT": 200}, []),
    ],
)
def test_the_clock_is_raised_once_and_never_in_the_lab(tmp_path, clock_set_to, own, stored, expected):
    put(tmp_path, **stored)
    clock.raise_to_floor(own)
    clock.raise_to_floor(own)
    assert clock_set_to == expected
    clock.save()
    assert sysfs.read(paths.SAVED_TIME) == ("" if own is LAB else "100")


def test_time_servers_have_a_default_only_on_a_real_board_with_a_gateway():
    routed, chosen = Network(management_gateway="10.0.0.1"), Network(ntp_servers=("ntp.example",))
    assert [line.split()[1] for line in timesync.sources(MONO, routed)] == ["10.0.0.1", "2.debian.pool.ntp.org"]
    assert timesync.sources(MONO, chosen) == timesync.sources(QEMU, chosen) == ["server ntp.example iburst"]
    assert timesync.sources(MONO, Network()) == timesync.sources(QEMU, routed) == timesync.sources(LAB, chosen) == []


def test_cluster_env_names_time_servers_only_when_they_are_set():
    config = NodeConfig(network=Network(ntp_servers=("a.example", "10.0.0.1")))
    assert clusterenv.parse(clusterenv.render(config).encode(), "cluster.env") == config
    assert "NTP" not in clusterenv.render(NodeConfig())


def test_trouble_with_the_hardware_only_warns(monkeypatch, caplog, clock_set_to):
    def fail(*_):
        raise Failure("it is broken")

    monkeypatch.setattr(services, "start", fail)
    monkeypatch.setattr(Environment, "find", fail)
    monkeypatch.setattr(leds, "show", lambda *_: None)
    begin(MONO)
    assert caplog.text.count("it is broken") == 2


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ('{"environment": [{"size": "0x2000"}]}', "either a label or a device"),
        ('{"environment": [{"device": "/dev/mtd3", "size": "0x2000"}]}', "device"),
        ('{"environment": [{"label": "env", "size": "0x2000"}]}', "sectorSize"),
        ('{"ports": [{"name": "a", "address": "1"}, {"name": "a", "address": "2"}]}', "of its own"),
    ],
)
def test_a_mistake_in_the_section_is_named(section, message):
    with pytest.raises(Failure, match=message):
        documents.decode(section, Hardware, "board.json")


@pytest.fixture
def sound(tmp_path, monkeypatch):
    """A Mono in good order. The result is what its commands print."""
    sys = tmp_path / "sys"
    for address, name in NAMES.items():
        board.add_interface(sys, name, address)
    board.add_eeprom(sys, b"mt-1")
    board.add_environments(tmp_path, board.environment({"bootcmd": board.BOOTCMD}), board.environment(board.STOCK))
    put(sys / "class/hwmon/hwmon0", name="emc2305", fan1_input=2000)
    put(sys / "class/hwmon/hwmon1", name="cluster_thermal", temp1_input=45000)
    put(sys / "class/rtc/rtc0", since_epoch=int(time.time()))
    put(sys / "class/block/mmcblk0/device", life_time="0x01 0x02", pre_eol_info="0x01")
    for folder in ("watchdog/watchdog0", *(f"leds/{name}" for name in HARDWARE.leds)):
        put(sys / "class" / folder)
    put(tmp_path / "run/monok8s", disk="mmcblk0")
    put(tmp_path / "proc", cmdline="")
    with (file := put(tmp_path / "dev/monok8s") / "disk").open("wb") as stream:
        stream.truncate(1 << 30)
    with disks.opened(file) as disk:
        disk.set_boot_state(bootstate.BootState(Slot.A, None, "n"))
    printed = {"dmsetup": "0 8 verity V\n", "chronyc": "0A000001,10.0.0.1,3,1.0,0.0002,Normal\n", "rc-service": ""}
    monkeypatch.setattr(checkup, "run", lambda command, *_: printed[command])
    return printed


def outcomes(root, outcome, own=MONO):
    release = ReleaseInfo(id="v1.34.3+00000000", board=own, images={})
    machine = Machine(NodeConfig(network=Network(management_gateway="10.0.0.1")), release, Slot.A, "")
    found = checkup.examine(machine, root)
    assert found.failed == ("\nfailed " in f"\n{found.text()}")
    return [finding.name for finding in found.findings if finding.outcome == outcome]


def test_a_sound_board_passes_every_check(tmp_path, sound):
    assert (outcomes(tmp_path, "failed"), outcomes(tmp_path, "not applicable")) == ([], ["encryption"])


def test_a_lab_device_is_checked_for_no_part_that_it_lacks(tmp_path, sound):
    put(tmp_path / "run/monok8s", disk="loop3")
    assert outcomes(tmp_path, "ok", LAB) == ["port eth0", "boot state", "serial"]
    assert outcomes(tmp_path, "failed", LAB) == []


@pytest.mark.parametrize(
    ("file", "content", "check"),
    [
        ("sys/class/net/eth1/statistics/rx_packets", "0", "port eth1"),
        ("sys/class/net/eth4/device_addr", "1234", "port eth4"),
        ("sys/class/mtd/mtd3/name", "other", "environment"),
        ("dev/mtd3", "torn", "environment"),
        ("sys/class/hwmon/hwmon0/fan1_input", "0", "fan"),
        ("sys/class/hwmon/hwmon1/name", "other", "fan"),
        ("sys/class/rtc/rtc0/since_epoch", "5", "RTC"),
        ("usr/lib/monok8s/built", "99999999999", "clock"),
        ("proc/cmdline", "hwtest_status=fail", "self-test"),
        ("sys/bus/i2c/devices/7-0050/eeprom", "", "serial"),
        ("sys/class/block/mmcblk0/device/life_time", "0x01 0x0b", "eMMC"),
    ],
)
def test_a_fault_fails_its_own_check(tmp_path, sound, file, content, check):
    put((tmp_path / file).parent, **{(tmp_path / file).name: content})
    assert outcomes(tmp_path, "failed") == [check]


def test_a_corrupted_root_a_lost_sync_and_one_bad_boot_state_copy_fail(tmp_path, sound):
    sound.update(dmsetup="0 8 verity C\n", chronyc="00000000,,0,0.0,0.0,Not synchronised\n")
    with disks.opened(tmp_path / "dev/monok8s/disk") as disk:
        disk.erase_record(bootstate.COPIES[1])
    assert outcomes(tmp_path, "failed") == ["time sync", "root", "boot state"]


def test_the_clock_is_stepped_however_late_the_right_time_comes():
    # chrony takes a negative limit for none.
    (limit,) = [line.split()[2] for line in timesync.chrony_conf([]).splitlines() if line.startswith("makestep ")]
    assert int(limit) < 0


def test_a_lab_device_says_that_it_leaves_its_time_servers_unused(monkeypatch, tmp_path):
    move_paths(monkeypatch, tmp_path)
    for servers, said in ((("ntp.example",), 1), ((), 0)):
        config = NodeConfig(network=Network(ntp_servers=servers))
        clock.start_sync(Machine(config, ReleaseInfo(id=NEW, board=LAB, images={}), Slot.A, "boot"))
        assert sum("chrony is not started" in line for line in notices.current()) == said
