"""Where a node gets the time from."""

from monok8s.model.board import Board
from monok8s.model.nodeconfig import Network

_POOL = "2.debian.pool.ntp.org"


def sources(board: Board, network: Network) -> list[str]:
    """The time sources, as lines of chrony.conf. With none, chrony does not run."""
    if board.shared_kernel:
        return []
    if network.ntp_servers:
        return [f"server {server} iburst" for server in network.ntp_servers]
    if board.emulator or not network.management_gateway:
        return []
    return [f"server {network.management_gateway} iburst", f"pool {_POOL} iburst"]


def chrony_conf(source_lines: list[str]) -> str:
    # There is no driftfile, which chrony would write to the flash every hour.
    # The clock may be stepped any number of times: slewing away an error takes twelve times that error.
    return "".join(f"{line}\n" for line in (*source_lines, "makestep 1 -1", "rtcsync", "cmdport 0"))
