"""The command line and the script for busybox's DHCP client."""

from monok8s.base import files, paths

# Its default route counts only where the node has no other. Name servers in a lease are ignored.
_SCRIPT = """#!/bin/sh
case $1 in deconfig | bound) ip -4 address flush dev "$interface" ;; esac
case $1 in bound | renew)
    ip address replace "$ip/${mask:-24}" broadcast + dev "$interface"
    metric=$((2000 + $(cat "/sys/class/net/$interface/ifindex")))
    [ -z "$router" ] || ip route replace default via "${router%% *}" dev "$interface" metric "$metric" ;;
esac
"""


def client(interface: str) -> tuple[str, ...]:
    """Returns the command, which stays in the foreground and asks for ever."""
    files.write(script := paths.RUN / "lease", _SCRIPT, 0o755)
    return ("busybox", "udhcpc", "-f", "-i", interface, "-s", str(script), "-T", "3", "-A", "5")
