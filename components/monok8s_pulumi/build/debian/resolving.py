"""The sets of Debian's packages that a lock file can have, each under a key, and what the archive has for them."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from monok8s.base.errors import Failure
from monok8s_pulumi.build.debian import apt
from monok8s_pulumi.build.fetch.lockfile import Package, PackageSet
from monok8s_pulumi.workstation import sources

log = logging.getLogger(__name__)
LINUX = "linux"
# What mmdebstrap installs before the packages that it is given.
_BOOTSTRAP = ("?essential", "apt")


def system(architecture: str) -> str:
    return f"system/{architecture}"


def debians_kernel(architecture: str, firmware: str | None = None) -> str:
    """The key of Debian's built kernel, with the firmware and the programs that go with it."""
    return "/".join(filter(None, ("kernel", architecture, firmware)))


def source(name: str) -> str:
    """The key of a source package's upstream tarball."""
    return f"source/{name}"


def added(architecture: str, names: Sequence[str]) -> str:
    """The key of what `image.packages` needs beyond the system."""
    return f"added/{architecture}/{','.join(names)}"


def below(key: str) -> str:
    """The system that an added set lies over. Any other set is its own."""
    return system(_architecture(key)) if _added_names(key) else key


def _architecture(key: str) -> str:
    # Source is the same for all.
    return key.split("/")[1] if key.startswith(("system/", "added/", "kernel/")) else "amd64"


def _added_names(key: str) -> list[str]:
    return key.split("/", 2)[2].split(",") if key.startswith("added/") else []


def _listed(*lists: str) -> list[str]:
    return [name for file in lists for name in (sources.ROOT / "image/packages" / file).read_text().split()]


def _system_names() -> list[str]:
    return [*_BOOTSTRAP, *_listed("base", "system")]


def wanted(key: str) -> tuple[str, ...]:
    """What apt is asked for."""
    if key == LINUX:
        return ("linux-source-6.12",)
    kind, _, name = key.partition("/")
    if kind == "kernel":
        architecture, _, firmware = name.partition("/")
        # Debian's own kernel has neither the Pi 5's Ethernet nor its card slot.
        kernel = f"linux-image-{architecture}" + f"/{apt.BACKPORTS}" * (firmware == "rpi5")
        return (kernel, *_listed("uefi", *["raspberry-pi"] * bool(firmware)))
    return (name,) if kind == "source" else (*_system_names(), *_added_names(key))


class Uninstallable(Failure):
    """A fault in `image.packages`."""


def _objection(archive: apt.Archive, names: Sequence[str]) -> str:
    try:
        found = archive.with_dependencies([*_system_names(), *names])
    except apt.Unsatisfiable:
        try:
            found = archive.with_dependencies(names)
        except apt.Unsatisfiable as reason:
            return f"cannot be installed from Debian trixie ({reason})"
        if "systemd" not in found:
            return "conflicts with a package that a node needs"
    if found.keys() & {"systemd", "systemctl"}:
        return "brings systemctl, so kubeadm would take the node for one that systemd runs"
    return ""


def _beyond(archive: apt.Archive, key: str, pinned: Mapping[str, Package]) -> dict[str, Package]:
    """Also has the newer versions of the system's packages, which apt installs only where a dependency needs one."""
    if together := _objection(archive, names := _added_names(key)):
        causes = [f"{name} {cause}" for name in names if (cause := _objection(archive, [name]))]
        cause = "; ".join(causes) or f"the list as a whole {together}"
        raise Uninstallable(f"image.packages: {cause}; correct or remove it")
    found = archive.with_dependencies(wanted(key))
    return {name: one for name, one in found.items() if name not in pinned or pinned[name].digest != one.digest}


def _kernel_set(archive: apt.Archive, names: Sequence[str]) -> dict[str, Package]:
    """These are unpacked, and not installed. The first only depends on the kernel, whose name holds its version."""
    pointer, *others = names
    if pointer.endswith(apt.BACKPORTS):
        archive.add_backports()
    found = archive.with_dependencies([pointer])
    return archive.alone(others) | {name: found[name] for name in found if re.match(r"linux-[a-z]+-\d", name)}


def _packages(archive: apt.Archive, key: str, known: Mapping[str, PackageSet]) -> dict[str, Package]:
    if _added_names(key):
        return _beyond(archive, key, known[below(key)].packages)
    try:
        if key.startswith("kernel/"):
            return _kernel_set(archive, wanted(key))
        ask = {LINUX: archive.alone, "source": archive.sources, "system": archive.with_dependencies}
        return ask[key.partition("/")[0]](wanted(key))
    except apt.Unsatisfiable as reason:
        raise Failure(f"Debian's archive lacks a package of {key} ({reason}); check image.aptProxy") from None


def current(keys: Iterable[str], known: Mapping[str, PackageSet]) -> Iterator[tuple[str, PackageSet | Uninstallable]]:
    """Resolves each key. An added set needs its system among the keys, or in `known`."""
    known, now = dict(known), datetime.now(UTC).replace(microsecond=0)
    ordered = sorted(keys, key=lambda key: (_architecture(key), bool(_added_names(key)), key))
    for architecture, own in itertools.groupby(ordered, _architecture):
        log.info("asking Debian's archive for its %s packages", architecture)
        with apt.archive(architecture) as archive:
            for key in own:
                try:
                    known[key] = PackageSet(resolved=now, wanted=wanted(key), packages=_packages(archive, key, known))
                except Uninstallable as fault:
                    yield key, fault
                else:
                    yield key, known[key]
