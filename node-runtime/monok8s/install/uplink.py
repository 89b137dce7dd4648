"""The installer's network: the seed's address, or else one by DHCP."""

from monok8s.base import files, paths
from monok8s.base.process import run
from monok8s.install.rules.install import Seed
from monok8s.system.children import Children

_LEASE_SCRIPT = """#!/bin/sh
case $1 in deconfig | bound) ip -4 address flush dev "$interface" ;; esac
case $1 in bound | renew)
    ip address replace "$ip/${mask:-24}" broadcast + dev "$interface"
    [ -z "$router" ] || ip route replace default via "${router%% *}" dev "$interface" ;;
esac
"""


def bring_up(interface: str, seed: Seed | None, children: Children) -> None:
    run("ip", "link", "set", "dev", "lo", "up")
    run("ip", "link", "set", "dev", interface, "up")
    if seed and seed.address:
        run("ip", "address", "replace", seed.address, "broadcast", "+", "dev", interface)
        if seed.gateway:
            run("ip", "route", "replace", "default", "via", seed.gateway, "dev", interface)
    else:
        files.write(script := paths.RUN / "lease", _LEASE_SCRIPT, 0o755)
        # Without -n it asks for ever.
        children.keep_running("busybox", "udhcpc", "-f", "-i", interface, "-s", str(script), "-T", "3", "-A", "5")
