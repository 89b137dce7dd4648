"""Runs LocalDNS: its interface, its rules, and CoreDNS as a service."""

import json
import os
import shutil
from pathlib import Path
from typing import NoReturn

from monok8s.base import files, paths
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run, succeeds
from monok8s.base.retry import wait
from monok8s.config import coredns
from monok8s.config.rules import localdns
from monok8s.config.rules.localdns import ADDRESSES, INTERFACE, LocalDNS
from monok8s.model.release import ReleaseInfo
from monok8s.system import cgroups, dns, servicelog, services

SERVICE = "localdns"
COREFILE = Path("/etc/monok8s/Corefile")
PROGRAMS = paths.STATE / "localdns"
LAUNCH = paths.RUN / "localdns.json"
_NOBODY = 65534
_START_TIME = 30


class Launch(Document, frozen=True, kw_only=True):
    """What the service runs in this boot."""

    settings: LocalDNS
    program: str
    version: str
    # In nft's own words, to compare with.
    rules: str


def launched() -> Launch | None:
    return files.load(LAUNCH, Launch)


def _listed_rules() -> str:
    try:
        return run("nft", "list", "table", "ip", localdns.TABLE)
    except CommandFailure:
        return ""


def _load_rules(*options: str) -> None:
    try:
        run("nft", *options, "--file", "-", stdin=localdns.rules())
    except CommandFailure as failure:
        cause = failure.output.partition("\n")[0]
        raise Failure(f"the kernel takes no NOTRACK rule ({cause}); build it with CONFIG_NFT_CT") from None


def _has_interface() -> bool:
    try:
        (link,) = json.loads(run("ip", "-json", "address", "show", "dev", INTERFACE))
    except CommandFailure:
        return False
    return "UP" in link["flags"] and set(ADDRESSES) <= {entry.get("local") for entry in link["addr_info"]}


def _make_interface() -> None:
    # A bridge without ports holds addresses just as well, on a kernel that has no dummy links.
    if not succeeds("ip", "link", "show", "dev", INTERFACE):
        add = ("ip", "link", "add", "name", INTERFACE, "type")
        if not succeeds(*add, "dummy"):
            run(*add, "bridge")
    for address in ADDRESSES:
        run("ip", "address", "replace", f"{address}/32", "dev", INTERFACE)
    run("ip", "link", "set", "dev", INTERFACE, "up")


def _silent() -> str | None:
    silent = [address for address in ADDRESSES if not dns.answers(address, localdns.HEALTH_NAME, tries=3)]
    return f"LocalDNS did not answer at {silent[0]}" if silent else None


def check(settings: LocalDNS, release: ReleaseInfo, directory: Path) -> tuple[Path, str]:
    """Checks the source, its plugins, and NOTRACK. Returns the program and its version."""
    _load_rules("--check")
    program = coredns.fetch(settings, release, directory)
    return program, str(coredns.examine(settings, program))


def prepare(settings: LocalDNS, release: ReleaseInfo) -> bool:
    """Sets up all but the Corefile and the process. Returns whether a running CoreDNS is now the wrong one."""
    before = launched()
    if before and before.settings == settings and Path(before.program).is_file():
        program, version = Path(before.program), before.version
    else:
        program, version = check(settings, release, PROGRAMS)
    coredns.let_bind(program)
    if not _has_interface():
        _make_interface()
    if not before or before.rules != _listed_rules():
        _load_rules()
    launch = Launch(settings=settings, program=str(program), version=version, rules=_listed_rules())
    files.save(LAUNCH, launch)
    return launch != before


def serve(*, anew: bool) -> None:
    """Starts CoreDNS if need be, and returns once it answers."""
    if not anew and not _silent():
        return
    mark = servicelog.mark(SERVICE)
    services.stop(SERVICE)
    services.start(SERVICE)
    try:
        wait(_silent, _START_TIME, interval=0.2, quiet=True)
    except Failure:
        said = " ".join(servicelog.since(SERVICE, mark)[-1:]) or "it may have exceeded localDNS.memoryLimit"
        raise Failure(f"LocalDNS does not answer after {_START_TIME} s: {said}") from None


def drift() -> list[str]:
    launch = launched()
    found = [] if _has_interface() else [f"the interface {INTERFACE} was changed"]
    if not launch or launch.rules != _listed_rules():
        found.append("the NOTRACK rules were changed")
    return [*found, *filter(None, [_silent()])]


def prune() -> None:
    """Removes the programs that are not running."""
    launch = launched()
    for directory in PROGRAMS.glob("*"):
        if not launch or Path(launch.program).parent != directory:
            shutil.rmtree(directory)


def remove() -> None:
    services.stop(SERVICE)
    if _listed_rules():
        run("nft", "delete", "table", "ip", localdns.TABLE)
    succeeds("ip", "link", "delete", "dev", INTERFACE)
    cgroups.remove(SERVICE)
    COREFILE.unlink(missing_ok=True)
    LAUNCH.unlink(missing_ok=True)


def become_coredns() -> NoReturn:
    if not (launch := launched()):
        raise Failure("LocalDNS is off; turn it on with `ctl settings apply`")
    memory = int(localdns.amount(launch.settings.memory_limit))
    cgroups.enter(SERVICE, cpus=localdns.amount(launch.settings.cpu_limit), memory=memory)
    os.setgroups([])
    os.setgid(_NOBODY)
    os.setuid(_NOBODY)
    # Go then collects its garbage before the kernel would kill it.
    os.execve(launch.program, ["coredns", "-conf", str(COREFILE)], {"GOMEMLIMIT": str(memory * 3 // 4)})
