"""Stand-ins for the compiled device tree that the owner of a Mono Gateway supplies."""

import atexit
import shutil
import struct
import tempfile
from functools import cache
from pathlib import Path

from monok8s_pulumi.workstation import sources

TREE = "mono-gateway-dk.dtb"
SDK_STRINGS = ("fsl,ls1046a", "fsl,dpa-ethernet")
# It has the nodes that our own changes name.
SDK_SOURCE = Path(__file__).with_name("mono-sdk-stand-in.dts")


def compiled_tree(*compatible):
    """A tree with nothing but its root's `compatible`."""
    value, names = "".join(f"{name}\0" for name in compatible).encode(), b"compatible\0"
    nodes = struct.pack(">5I", 1, 0, 3, len(value), 0) + value + bytes(-len(value) % 4) + struct.pack(">2I", 2, 9)
    end = 56 + len(nodes)
    header = struct.pack(">10I", 0xD00DFEED, end + len(names), 56, end, 40, 17, 16, 0, len(names), len(nodes))
    return header + bytes(16) + nodes + names


@cache
def vpp_board():
    """A copy of vpp/board with a tree in it, which lasts as long as this process."""
    top = Path(tempfile.mkdtemp(prefix="monok8s-test-"))
    atexit.register(shutil.rmtree, top, ignore_errors=True)
    folder = shutil.copytree(sources.ROOT / "vpp/board", top / "vpp/board")
    (folder / TREE).write_bytes(compiled_tree(*SDK_STRINGS))
    return folder
