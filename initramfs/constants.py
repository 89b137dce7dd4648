"""Run by the build: writes what `init` must know of the disk format, so that the format is stated once."""

import sys
from pathlib import Path

from monok8s.model import bootstate, layout

tree = Path(sys.argv[1])
(tree / "constants").write_text(f"PARTITIONS='{' '.join(layout.NAMES)}'\nPARTITION_COUNT={len(layout.NAMES)}\n")
for slot in layout.Slot:
    (tree / f"bad{slot}").write_bytes(bootstate.bad_mark(slot))
    (tree / f"bad{slot}.sector").write_text(str(bootstate.BAD[slot] // layout.SECTOR))
