"""An add-on or a bootloader is named only in its own modules, the lists, the schemas and what the manual shows."""

import re

import pytest

from monok8s_pulumi.workstation import sources

N, C = "node-runtime/monok8s/", "components/monok8s_pulumi/"
SCHEMAS = (f"{N}model/board.py", f"{N}model/hardware.py", f"{N}model/nodeconfig.py", f"{C}config/schema.py")
SCHEMAS += (f"{C}config/addonkeys.py", f"{C}workstation/boards.py")
LISTS = (f"{N}addons/registry.py", f"{N}boot/loaders.py", f"{C}build/boot/loaders.py", f"{C}resources/__init__.py")
# Targets of make, and keys of build.env.
DOCUMENTED = (f"{C}cli/targets.py", f"{C}standalone/buildenv.py")
OWN = {
    "cilium": (f"{N}addons/cilium/", f"{C}resources/cilium.py"),
    "vpp": (f"{N}addons/vpp/", f"{C}resources/vpp.py"),
    "u-?boot|bootcmd": (f"{N}boot/uboot/", f"{C}build/boot/uboot.py"),
    r"\.uefi\b|efivars": (f"{N}boot/uefi/", f"{C}build/boot/uefi.py"),
}


@pytest.mark.parametrize("name", OWN)
def test_nothing_else_names_it(name):
    files = (file for top in (N, C) for file in (sources.ROOT / top).rglob("*.py"))
    naming = [str(file.relative_to(sources.ROOT)) for file in files if re.search(name, file.read_text(), re.IGNORECASE)]
    assert any(file.startswith(OWN[name]) for file in naming)
    assert [file for file in naming if not file.startswith((*OWN[name], *SCHEMAS, *LISTS, *DOCUMENTED))] == []
