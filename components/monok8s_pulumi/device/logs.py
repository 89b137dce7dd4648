"""A device's logs. They are read with find and tail, so they need no API and no runtime."""

import shlex
from pathlib import Path
from typing import Literal, NamedTuple

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.system import logrotation
from monok8s_pulumi.device.client import NodeClient

Boot = Literal["current", "previous", "trial"]
KERNEL = "kernel"
# A lab device has no kernel of its own, and the host's log is none of its business.
READ_KERNEL = "test -L /dev/kmsg || dmesg"


class ServiceLog(NamedTuple):
    boot: str
    name: str
    # Oldest first.
    files: tuple[Path, ...]


class ContainerLog(NamedTuple):
    """Of one run."""

    namespace: str
    pod: str
    name: str
    file: Path


class Listing(NamedTuple):
    services: list[ServiceLog]
    # Newest first.
    containers: list[ContainerLog]


def listing(client: NodeClient) -> Listing:
    places = shlex.join(map(str, (paths.LOGS, paths.POD_LOGS)))
    found = f"find {places} -maxdepth 3 -type f -name '*.log' -exec stat -c '%Y %n' {{}} +"
    in_memory = f"stat -c '%Y %n' {shlex.quote(str(paths.RUN))}/*.log"
    lines = client.ssh.run("sh", "-c", f"({found}; {in_memory}) 2>/dev/null; true").decode(errors="replace")
    pairs = (line.partition(" ") for line in lines.splitlines())
    written = {Path(name): int(time) for time, _, name in pairs if time.isdecimal()}
    boots = {
        paths.LOGS: "current",
        paths.RUN: "current",
        paths.LOGS / "previous": "previous",
        paths.TRIAL_LOGS: "trial",
    }
    halves = {logrotation.older(file) for file in written}
    services = [
        ServiceLog(boots[file.parent], file.stem, tuple(f for f in (logrotation.older(file), file) if f in written))
        for file in sorted(written.keys() - halves)
        if file.parent in boots
    ]
    # NAMESPACE_POD_UID/CONTAINER/RUN.log
    runs = [file for file in written if file.parent.parent.parent == paths.POD_LOGS and file.stem.isdecimal()]
    containers = [
        ContainerLog(parts[0], parts[1], file.parent.name, file)
        for file in sorted(runs, key=lambda file: (written[file], int(file.stem)), reverse=True)
        if len(parts := file.parent.parent.name.split("_")) == 3
    ]
    return Listing(services, containers)


def _quoted(*files: Path) -> str:
    return shlex.join(map(str, files))


def _tail(files: tuple[Path, ...], lines: int | None, *, follow: bool) -> str:
    count = "+1" if lines is None else str(lines)
    if not follow:
        return f"cat {_quoted(*files)} | tail -n {count}"
    *older, present = files
    if not older:
        return f"exec tail -n {count} -F {_quoted(present)}"
    lacking = "+1" if lines is None else f"$((held < {lines} ? {lines} - held : 0))"
    first = f"held=$(wc -l < {_quoted(present)}); tail -n {lacking} {_quoted(*older)}"
    return f"{first}; exec tail -n {count} -F {_quoted(present)}"


def _follow_runs(run: ContainerLog, lines: int | None) -> str:
    """Each restart, and each new pod of that name, has a new file."""
    runs = f"{_quoted(paths.POD_LOGS / f'{run.namespace}_{run.pod}_')}*/{shlex.quote(run.name)}/*.log"
    return f"""
        file={_quoted(run.file)} count={"+1" if lines is None else lines} seen=$(ls {runs})
        while :; do
            tail -n "$count" -F "$file" &
            until file=$(ls -t {runs} 2>/dev/null | grep -vxFm1 "$seen"); do kill -0 $! || exit; sleep 1; done
            sleep 1; kill $!
            count=+1 seen=$(ls {runs})
        done 2>/dev/null"""


def _runs_of(found: Listing, name: str, device: str) -> list[ContainerLog]:
    runs = [run for run in found.containers if name in (run.name, run.pod, f"{run.pod}/{run.name}")]
    # Pods that replace each other share a namespace and their container's name.
    choices = sorted({f"{run.pod}/{run.name}" for run in runs})
    if choices[1:] and len({(run.namespace, run.name) for run in runs}) > 1:
        raise Failure(f"{device} has several logs of {name}; name one of {', '.join(choices)}")
    return runs


def _reader(client: NodeClient, name: str, boot: Boot, lines: int | None, *, follow: bool) -> str:
    """A line for the device's shell that prints the log. None is every line."""
    device, found = client.name, listing(client)
    if name == KERNEL:
        if boot != "current":
            raise Failure("the kernel's log is in memory alone; leave out --previous and --trial")
        return f"{READ_KERNEL} -w" if follow else f"{READ_KERNEL} | tail -n {'+1' if lines is None else lines}"
    services = {log.name: log.files for log in found.services if log.boot == boot}
    if name in services:
        return _tail(services[name], lines, follow=follow)
    if boot != "trial" and (runs := _runs_of(found, name, device)):
        if boot == "current":
            return _follow_runs(runs[0], lines) if follow else _tail((runs[0].file,), lines, follow=False)
        if not runs[1:]:
            raise Failure(f"{device} has kept no earlier run of {name}; leave out --previous")
        return _tail((runs[1].file,), lines, follow=False)
    when = {"current": "", "previous": " of its previous boot", "trial": " of a failed trial"}[boot]
    if not services:
        raise Failure(f"{device} has no logs{when}; see `monok8s status`")
    others = {KERNEL, *(run.name for run in found.containers)} if boot == "current" else set()
    raise Failure(f"{device} has no log {name}{when}; name one of {', '.join(sorted({*services, *others}))}")


def show(client: NodeClient, name: str, boot: Boot, lines: int | None, *, follow: bool) -> int:
    """Prints a log on this terminal, and returns the exit status."""
    return client.ssh.interactive([_reader(client, name, boot, lines, follow=follow)])
