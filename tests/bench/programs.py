"""Kubernetes as one program, beside the same version built as its seven separate programs, on one control plane.

With monok8s's own pods and services stopped, the second is a stock kubeadm node, but for systemd and a CNI's daemon.
"""

import json
import time
from datetime import UTC, datetime

from bench import lab
from bench.figures import Figure
from monok8s_pulumi.config.checks import origin
from support.lab.cluster import pods_run_since
from support.lab.workstation import Workstation, eventually

_ONE = "    for name in NAMES:\n        (out / name).symlink_to(PROGRAM)\n"
_SEVEN = """\
    (out / PROGRAM).unlink()
    download(version, "list", "-mod=mod", TAGS, "-deps", *(commands := [f"{MODULE}/cmd/{name}" for name in NAMES]))
    compile_with_progress("seven", "build", *arguments[:2], "-o", f"{out}/", *commands)
"""
_DAEMONS = "kubelet|kube-apiserver|kube-controller|kube-scheduler|kube-proxy"
_SAMPLE = f"for pid in $(pgrep -x '{_DAEMONS}'); do grep -E '^Pss(_Anon)?:' /proc/$pid/smaps_rollup; done"
_ALL = "cat /proc/[0-9]*/smaps_rollup 2>/dev/null | grep ^Pss:"
_SETTLING = 60


def _mib(workstation):
    sizes = [int(line.split()[1]) / 1024 for line in workstation.ssh("cp1", _SAMPLE).splitlines()]
    assert len(sizes) == 2 * len(_DAEMONS.split("|"))
    everything = sum(int(line.split()[1]) / 1024 for line in workstation.ssh("cp1", _ALL).splitlines())
    return sum(sizes[::2]), sum(sizes[1::2]), everything


def _make_stock(workstation):
    ours = ("--namespace=monok8s-system", "--all", "--cascade=foreground")
    workstation.run("kubectl", "delete", "daemonsets,deployments", *ours)
    workstation.ssh("cp1", "rc-service bootstrap stop && rc-service --ifstarted depot stop")
    assert workstation.attempt("monok8s", "ssh", "cp1", "--", "pgrep -x ctl").returncode == 1


def _after_a_boot(workstation, *, separate):
    """Two boots differ by more than two samples of one."""
    workstation.run("monok8s", "lab", "power-off", "cp1")
    began = datetime.now(UTC).replace(microsecond=0)
    workstation.run("monok8s", "lab", "power-on", "cp1")
    lab.await_boot(workstation)
    eventually(lambda: pods_run_since(workstation, began), "its pods run")
    if separate:
        _make_stock(workstation)
    time.sleep(_SETTLING)
    return _mib(workstation)


def _measured(folder, runs, *, separate):
    workstation = Workstation(folder, "bench")
    if separate:
        script = workstation.checkout / "image/go/kubernetes/build.py"
        assert _ONE in script.read_text()
        script.write_text(script.read_text().replace(_ONE, _SEVEN))
    workstation.configure(version=origin.DEFAULT.bare, devices={"w1": None})
    workstation.make("down")
    try:
        workstation.make("up")
        if separate:
            _make_stock(workstation)
        # A power cut must find all of it on the disk.
        workstation.ssh("cp1", "sync")
        samples = [_after_a_boot(workstation, separate=separate) for _ in range(runs)]
        whole, anonymous, everything = zip(*samples, strict=True)
        root = json.loads(workstation.ssh("cp1", f"cat {lab.DEPOT}/v*/manifest.json"))["root"]
        store = int(workstation.ssh("cp1", "du -xsb /var/lib/containerd").split()[0])
    finally:
        workstation.discard()
    return [root["fileSize"] / 1e6], [root["size"] / 1e6], [store / 1e6], whole, anonymous, everything


def measure(runs, folder):
    one, seven = (_measured(folder / str(separate), runs, separate=separate) for separate in (False, True))
    rows = (
        ("The compressed root", "MB"),
        ("The root in its slot", "MB"),
        ("containerd's store on the data partition", "MB"),
        ("Kubernetes' five daemons on an idle control plane", "MiB"),
        ("  of that, anonymous", "MiB"),
    )
    for (name, unit), ours, theirs in zip(rows, one[:-1], seven[:-1], strict=True):
        yield Figure(name, unit, ours, "seven programs", theirs)
    yield Figure("An idle control plane's processes in all", "MiB", one[-1], "a stock kubeadm node", seven[-1], 1)
