"""A boot whose TPM does not open `data`. It waits in the initramfs until the stack sends the recovery key."""

import logging
import time
from collections.abc import Sequence

from monok8s.base import errors
from monok8s.base.errors import Failure
from monok8s.boot import luks
from monok8s.install import seed
from monok8s.install.links import Links
from monok8s.system import drivers
from monok8s.system.children import Children
from monok8s.system.machine import own_release

log = logging.getLogger(__name__)
# Anyone with the disk can change the seed, so its keys get no shell.
_RESTRICTED = ("-oForceCommand=/usr/local/bin/ctl data answer", "-oDisableForwarding=yes", "-oPermitTTY=no")
_TICK = 2


def wait() -> None:
    if not (flashed := seed.read()):
        raise Failure("the disk has lost the address and the SSH keys that an unlock needs")
    children = Children()
    links = Links(own_release().board, flashed, children, as_node=True)
    seed.serve_ssh(flashed, children, *_RESTRICTED)
    log.info("monok8s: data is locked; `monok8s unlock` opens it, at %s", flashed.address)
    while not luks.OPENED.exists():
        with errors.tolerating("bring the network up"):
            drivers.load()
            links.bring_up()
        children.tend()
        time.sleep(_TICK)
    # Let the reply reach the workstation.
    time.sleep(_TICK)
    children.stop()
    links.take_down()


def unlock(keys: Sequence[str]) -> None:
    key = luks.working_key(keys)
    try:
        luks.seal(key)
    except Failure as failure:
        log.warning("warning: the TPM takes no new key, so the next boot will wait again: %s", failure)
    luks.open_by_key(key)
