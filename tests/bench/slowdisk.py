"""A disk file that is as slow as an eMMC: it serves one request at a time, and each 32 KiB written takes 1 ms or more.

So a small write waits for the whole of a large one before it. The kernel's throttle would not show that: it lets
bursts through, and keeps a queue for each cgroup.
"""

import subprocess
from contextlib import contextmanager

from support.lab.workstation import eventually

PACKAGES = {"nbdkit": "nbdkit", "nbdfuse": "libnbd-bin", "fusermount3": "fuse3"}
_FILTERS = ("--filter=noparallel", "--filter=blocksize", "--filter=delay")


@contextmanager
def slowed(file):
    """Nothing may have the file open, at the start or at the end."""
    behind, ready = file.rename(file.with_name("behind.img")), file.with_name("ready")
    file.touch()
    server = ("nbdkit", "-s", "--exit-with-parent", *_FILTERS, "file", behind, "maxdata=32K", "delay-write=1ms")
    with subprocess.Popen(["nbdfuse", "-P", ready, file, "--command", *server]) as fuse:
        try:
            eventually(lambda: ready.exists() or fuse.poll() is not None, "the slow disk is there", 30)
            assert fuse.poll() is None
            yield
        finally:
            subprocess.run(["fusermount3", "-uz", file], check=False)
    ready.unlink()
    behind.replace(file)
