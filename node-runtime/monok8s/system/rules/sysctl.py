"""The kernel's settings: the files of sysctl.d and modules-load.d, and what a node sets by itself."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from monok8s.base import documents
from monok8s.base.errors import Failure

# From the lowest precedence to the highest, for files of one name.
DIRECTORIES = ("usr/lib", "usr/local/lib", "etc")
# Talos's limits. Linux's own are for one desktop user, and all of root's pods share them.
DEFAULTS = {"fs/inotify/max_user_instances": "8192", "fs/aio-max-nr": "1048576", "kernel/pid_max": "262144"}
# The kubelet or the pod network sets these after any file.
OWNED = {
    "vm/overcommit_memory": "1",
    "vm/panic_on_oom": "0",
    "kernel/panic": "10",
    "kernel/panic_on_oops": "1",
    "kernel/keys/root_maxkeys": "1000000",
    "kernel/keys/root_maxbytes": "25000000",
    "net/ipv4/ip_forward": "1",
    "net/bridge/bridge-nf-call-iptables": "1",
}
_KEY = re.compile(r"[\w*?\[\]@:+-]+([./][\w*?\[\]@:+-]+)+", re.ASCII)
_MODULE = re.compile(r"\w[\w.-]*", re.ASCII)
_NAMESPACED = re.compile(r"net/.*|fs/mqueue/.*|kernel/(shm\w+|msg\w+|sem|domainname)")
# Some kernels let any network namespace change these for all.
_SHARED_BY_NETWORKS = re.compile(r"net/(netfilter/)?nf_(conntrack_(max|expect_max|buckets)|hooks_lwtunnel)")


class Setting(NamedTuple):
    # Under /proc/sys. It may be a pattern.
    path: str
    # None only keeps patterns away from the path.
    value: str | None
    # A failure to set it is no fault.
    optional: bool = False


def _lines(content: bytes) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(documents.as_text(content).splitlines(), 1):
        if (line := line.strip()) and not line.startswith(("#", ";")):
            yield number, line


def name_of(path: str) -> str:
    """Dots and slashes swap, as in net.ipv4.conf.eth0/20.rp_filter for the link eth0.20."""
    return path.translate(str.maketrans("./", "/."))


def path_of(key: str) -> str:
    """A key may be written with dots or with slashes."""
    return key if "/" in key.partition(".")[0] else name_of(key)


def settings(content: bytes) -> Iterator[Setting]:
    """Reads a file of sysctl.d."""
    for number, line in _lines(content):
        key, equals, value = (part.strip() for part in line.partition("="))
        optional, key = key.startswith("-"), key.removeprefix("-").removeprefix("/")
        if not _KEY.fullmatch(key) or not (equals or optional):
            raise Failure(f"line {number} is not NAME = VALUE")
        yield Setting(path_of(key), value if equals else None, optional)


def overruled(setting: Setting) -> str | None:
    if setting.value is not None and OWNED.get(setting.path, setting.value) != setting.value:
        return f"{name_of(setting.path)} is always {OWNED[setting.path]} on a Kubernetes node"
    return None


def modules(content: bytes) -> Iterator[str]:
    """Reads a file of modules-load.d."""
    for number, line in _lines(content):
        if not _MODULE.fullmatch(line):
            raise Failure(f"line {number} is not one module's name")
        yield line


def is_namespaced(path: str) -> bool:
    """Whether a container that sets it leaves its host alone."""
    return bool(_NAMESPACED.fullmatch(path)) and not _SHARED_BY_NETWORKS.fullmatch(path)
