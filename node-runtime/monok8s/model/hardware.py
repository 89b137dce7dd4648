"""The `hardware` section of a board.json: ports, fan, LEDs and firmware environment."""

from typing import Annotated, Literal

from msgspec import Meta

from monok8s.base.documents import Record

_Hex = Annotated[str, Meta(pattern=r"\A0x[0-9a-fA-F]{1,16}\Z")]
# One part of a path in sysfs.
_Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._:-]{0,62}\Z")]
_Celsius = Annotated[int, Meta(ge=0, le=125)]
FULL_SPEED = 255
Phase = Literal["installer", "booting", "up", "failed"]


class Port(Record, frozen=True, kw_only=True):
    name: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,14}\Z")]
    # Of the controller, as the device tree spells it after the @.
    address: Annotated[str, Meta(pattern=r"\A[1-9a-f][0-9a-f]{0,15}\Z")]
    # Where a person finds it.
    position: str = ""


class VppPort(Port, frozen=True, kw_only=True):
    # The frame manager's number for it, as in fm1-mac9.
    mac: Annotated[int, Meta(ge=1, le=10)]


class Vpp(Record, frozen=True, kw_only=True):
    """What the board's device tree and kernel arguments set aside for VPP."""

    # Linux has no interface for these.
    ports: Annotated[tuple[VppPort, ...], Meta(min_length=1)]
    # The first runs VPP's main thread, and each other one a worker.
    cores: Annotated[tuple[Annotated[int, Meta(ge=0)], ...], Meta(min_length=1)]
    # Of 2 MiB each.
    hugepages: Annotated[int, Meta(ge=64)]


class Fan(Record, frozen=True, kw_only=True):
    # These two are names of hwmon devices, whose numbers move. The hottest sensor counts.
    controller: _Name
    sensors: Annotated[tuple[_Name, ...], Meta(min_length=1)]
    channel: Annotated[int, Meta(ge=1)] = 1
    minimum_pwm: Annotated[int, Meta(ge=0, le=FULL_SPEED)]
    from_celsius: _Celsius
    full_celsius: _Celsius

    def __post_init__(self) -> None:
        if self.from_celsius >= self.full_celsius:
            raise ValueError("fullCelsius must be above fromCelsius")

    def pwm(self, celsius: float | None) -> int:
        if celsius is None:
            return FULL_SPEED
        share = (celsius - self.from_celsius) / (self.full_celsius - self.from_celsius)
        return round(self.minimum_pwm + min(max(share, 0), 1) * (FULL_SPEED - self.minimum_pwm))


class Light(Record, frozen=True, kw_only=True):
    # Percent of full brightness, by the LED's name.
    leds: dict[_Name, Annotated[int, Meta(ge=1, le=100)]]
    blink: bool = False


class EnvironmentCopy(Record, frozen=True, kw_only=True):
    """A U-Boot environment, on the MTD with this label or else on this block device."""

    label: str = ""
    device: Annotated[str, Meta(pattern=r"\A(/dev/(?!mtd)[a-z][a-z0-9]*)?\Z")] = ""
    offset: _Hex = "0x0"
    size: _Hex
    sector_size: _Hex | None = None
    # Where the second half of a redundant environment is: on the MTD with this label, or else beside the first.
    redundant_offset: _Hex | None = None
    redundant_label: str = ""

    def __post_init__(self) -> None:
        if self.redundant_label and not (self.label and self.redundant_offset):
            raise ValueError("a redundantLabel needs a label and a redundantOffset")
        beside = self.redundant_offset and self.redundant_label in ("", self.label)
        if beside and abs(int(self.redundant_offset or "0", 16) - int(self.offset, 16)) < int(self.size, 16):
            raise ValueError("the halves at offset and redundantOffset overlap")
        if bool(self.label) == bool(self.device):
            raise ValueError("give either a label or a device")
        if self.label and not self.sector_size:
            raise ValueError("a copy with a label needs its sectorSize")
        if not 0x100 <= int(self.size, 16) <= 0x1000000:
            raise ValueError("size must be from 0x100 to 0x1000000")


class Eeprom(Record, frozen=True, kw_only=True):
    """Where the serial is. The magic, at byte 0, tells the chip from others at its I2C address."""

    address: Annotated[str, Meta(pattern=r"\A0x[0-7][0-9a-fA-F]\Z")]
    magic: Annotated[str, Meta(min_length=1)]
    serial_offset: _Hex
    serial_size: Annotated[int, Meta(ge=1, le=256)]


class Hardware(Record, frozen=True, kw_only=True):
    ports: tuple[Port, ...] = ()
    fan: Fan | None = None
    lights: dict[Phase, Light] = {}
    # The kernel argument with which the firmware reports that its self-test failed.
    self_test_failure: str = ""
    # The one that the board usually boots from comes first.
    environment: Annotated[tuple[EnvironmentCopy, ...], Meta(max_length=2)] = ()
    eeprom: Eeprom | None = None
    rtc: bool = False
    watchdog: bool = False
    vpp: Vpp | None = None

    def __post_init__(self) -> None:
        ports = [*self.ports, *(self.vpp.ports if self.vpp else ())]
        if not len(ports) == len({p.name for p in ports}) == len({p.address for p in ports}):
            raise ValueError("each port needs a name and an address of its own")

    @property
    def leds(self) -> list[str]:
        return sorted({name for light in self.lights.values() for name in light.leds})

    def light(self, phase: Phase, command_line: str) -> Light:
        shown = "failed" if self.self_test_failure in command_line.split() else phase
        return self.lights.get(shown) or Light(leds={})
