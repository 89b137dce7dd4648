"""Run by the build: writes the disk format's constants for `init`, so that the format is defined once."""

import sys
from pathlib import Path

from monok8s.boot import luks
from monok8s.boot.rules import bootstate, layout
from monok8s.boot.uefi import rules as uefi
from monok8s.model.slot import Slot

tree = Path(sys.argv[1])
records = layout.fixed("bootstate").start
constants = {
    "PARTITIONS": " ".join(layout.NAMES),
    "PARTITION_COUNT": len(layout.NAMES),
    "STATE_SECTORS": " ".join(str((records + copy) // layout.SECTOR) for copy in bootstate.COPIES),
    "OPENED_DATA": luks.OPENED,
    "UEFI_VARIABLE": f"{uefi.VARIABLE}-{uefi.VENDOR}",
}
(tree / "constants").write_text("".join(f"{name}='{value}'\n" for name, value in constants.items()))
for slot in Slot:
    (tree / f"bad{slot}").write_bytes(bootstate.bad_mark(slot))
    (tree / f"bad{slot}.sector").write_text(str(bootstate.BAD[slot] // layout.SECTOR))
