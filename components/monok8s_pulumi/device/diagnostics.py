"""What a support bundle takes from a device."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from monok8s.base import paths
from monok8s.config import nodespec, rendering
from monok8s.model import names
from monok8s.observe import report
from monok8s_pulumi.device import logs
from monok8s_pulumi.device.client import NodeClient

LOG_BYTES = 512 * 1024
NAMESPACES = ("kube-system", names.NAMESPACE)
_RUNS_KEPT = 2
_COMMAND_TIME = 60


def _commands() -> dict[str, str]:
    """No process's arguments or environment, and no file that a user may have written."""
    return {
        "release.json": f"cat {paths.RELEASE}",
        "state.txt": f"tail -vn +1 {paths.MEMBERSHIP} {paths.INIT_REPORT} {report.repairs_directory()}/* 2>/dev/null",
        "check.txt": "ctl check",
        "system.txt": f"uname -a; cat {paths.CMDLINE}; uptime; free -m; rc-status --all",
        "processes.txt": "ps -eo pid,ppid,user,stat,etime,time,rss,comm",
        "disks.txt": "df -k; df -i; cat /proc/mounts",
        "network.txt": "ip -s address; ip route; ip neighbour; cat /etc/resolv.conf",
        "firewall.txt": "iptables-save",
        "containers.txt": "if command -v crictl; then crictl ps -a; crictl images; "
        "else ctr -n k8s.io containers ls; ctr -n k8s.io tasks ls; ctr -n k8s.io images ls -q; fi",
        "kubelet.txt": f"tail -vn +1 {paths.KUBELET}/config.yaml {paths.KUBELET}/kubeadm-flags.env",
        "logs/kernel.log": logs.READ_KERNEL,
    }


def _output(client: NodeClient, line: str) -> str:
    bounded = f"timeout {_COMMAND_TIME} sh -c {shlex.quote(line)} 2>&1 | tail -c {LOG_BYTES + 1}"
    output = client.ssh.run("sh", "-c", bounded)
    # A line that is cut could begin inside a secret.
    return (output.partition(b"\n")[2] if len(output) > LOG_BYTES else output).decode(errors="replace")


def _log_files(client: NodeClient) -> dict[str, tuple[Path, ...]]:
    found, kept = logs.listing(client), Counter[tuple[str, str]]()
    wanted = {f"logs/{each.boot}/{each.name}.log": each.files for each in found.services}
    for run in found.containers:
        kept[run.pod, run.name] += 1
        is_ours = run.namespace in NAMESPACES or run.pod.startswith(("monok8s-agent-", "monok8s-controller-"))
        if is_ours and (count := kept[run.pod, run.name]) <= _RUNS_KEPT:
            wanted[f"logs/pods/{run.pod}/{run.name}{'.previous' * (count - 1)}.log"] = (run.file,)
    return wanted


def collect(client: NodeClient) -> Iterator[tuple[str, str]]:
    """Yields each file's name and text, not yet redacted."""
    for name, line in _commands().items():
        yield name, _output(client, line)
    for name, parts in _log_files(client).items():
        yield name, _output(client, f"tail -qc {LOG_BYTES + 1} {shlex.join(map(str, parts))}")


def secret_files(client: NodeClient) -> list[str]:
    """Reads each file that may hold a secret."""
    files = [paths.CLUSTER_ENV, paths.ENROLMENT, paths.SHADOW, rendering.PROVIDER_CONFIG]
    files += [nodespec.STORED, nodespec.RUNNING]
    trees = (paths.KUBERNETES, paths.KUBELET / "pki", paths.AUTHORIZED_KEYS.parent)
    named = "-name '*.key' -o -name '*.conf' -o -name '*.pem' -o -name host_key"
    each = r"""-exec sh -c 'for file; do cat "$file"; printf "\0"; done' sh {} +"""
    line = f"find {shlex.join(map(str, files))} {each}; find {shlex.join(map(str, trees))} \\( {named} \\) {each}"
    return client.ssh.run("sh", "-c", f"({line}) 2>/dev/null; true").decode(errors="replace").split("\0")
