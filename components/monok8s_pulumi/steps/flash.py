"""Takes a device from its installer to its first boot. Every part can be run again."""

import hashlib
import logging
import math
import time
from ipaddress import IPv4Interface

from msgspec import UNSET
from msgspec.structs import replace

from monok8s.base import documents
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.retry import once_reachable
from monok8s.cluster.rules import cni
from monok8s.install.rules import install
from monok8s.install.rules.discovery import fingerprint
from monok8s.model import clusterenv, names
from monok8s.model.nodeconfig import NodeConfig
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.build import bundles
from monok8s_pulumi.config import ConfigError
from monok8s_pulumi.config.checks import fixed
from monok8s_pulumi.device import discovery, sshkeys
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Host, Stranger
from monok8s_pulumi.lab import lab
from monok8s_pulumi.steps import removal
from monok8s_pulumi.steps.requests import Flashed, FlashOrder

log = logging.getLogger(__name__)
_LOOK_EVERY = 10
_FLASH_TIME = 900
# Without KVM, QEMU takes minutes for each of the two boots.
_FLASH_TIME_WITH_QEMU = 2400


def settings_digest(node: NodeConfig, disk: str, authorized_keys: tuple[str, ...]) -> str:
    # Defaults are left out, so that a key which a later monok8s adds changes no digest.
    chosen = sorted(set(clusterenv.render(node).splitlines()) - set(clusterenv.render(NodeConfig()).splitlines()))
    return hashlib.sha256(documents.encode([chosen, disk, authorized_keys])).hexdigest()[:16]


class _Search:
    """Finds a device where an installer with its serial waits."""

    def __init__(self, order: FlashOrder) -> None:
        self._order = order
        self._seen: list[discovery.Sighting] = []
        self._looked = -math.inf

    def _sightings(self) -> list[discovery.Sighting]:
        if time.monotonic() - self._looked > _LOOK_EVERY:
            self._seen = discovery.find(discovery.around(self._order.node.network.management_cidr))
            self._looked = time.monotonic()
        return self._seen

    def elsewhere(self, absence: Unreachable) -> tuple[NodeClient, DeviceStatus]:
        """For a device that does not answer at its address. Raises that again, with what was seen instead."""
        order, name = self._order, self._order.node.name
        sightings, notes = self._sightings(), []
        for address, answer in sightings:
            if not order.serial or answer.serial != order.serial:
                continue
            if answer.seed != fingerprint(order.keys.access.public):
                notes.append(f"Its installer, at {address}, lacks this stack's seed: use a medium of `monok8s media`")
                continue
            client = NodeClient(order.keys, Host(name=name, address=address), or_installer=True)
            try:
                return client, client.status()
            # Anyone can answer a probe, so a wrong answer must not end the wait.
            except (Stranger, Unreachable) as fault:
                notes.append(str(fault))
        if sightings and not notes:
            waiting = ", ".join(f"{answer.serial} at {address}" for address, answer in sightings[:10])
            advice = f"none has the serial {order.serial}" if order.serial else f"set devices.{name}.serial to its own"
            notes.append(f"Installers are waiting ({waiting}); {advice}")
        raise Unreachable(". ".join([str(absence), *notes[:3]]))


def _require_hardware(order: FlashOrder, client: NodeClient, status: DeviceStatus) -> None:
    name = order.node.name
    if order.encrypt_data and not status.has_tpm:
        raise Failure(
            f"refusing to flash {name}: it has no TPM 2.0 that could hold the key of its data. Nothing was written. "
            f"Turn the TPM on in its firmware, or remove devices.{name}.encryptData"
        )
    if order.serial and status.serial != order.serial:
        raise Failure(
            f"refusing to flash {name}: the board at {client.host.address} has the serial "
            f"{status.serial or '(none)'}, and devices.{name}.serial is {order.serial}. Nothing was written. "
            "Correct the serial, or take that board off the address"
        )


def request_of(order: FlashOrder, claim: install.Claim, bundle: bundles.Bundle) -> install.FlashRequest:
    name, keys = order.node.name, order.keys
    own = {names.STACK_LABEL: keys.stack_id, names.GENERATION_LABEL: str(order.generation)}
    node = replace(order.node, node_labels=order.node.node_labels | own)
    return install.FlashRequest(
        claim=claim,
        manifest=bundle.manifest,
        cluster_env=clusterenv.render(node),
        host_key=keys.host(name).private,
        authorized_keys=(keys.access.public, *order.authorized_keys),
        release_key=keys.release.public,
        encryption=keys.encryption(name) if order.encrypt_data else None,
    )


def _write(order: FlashOrder, client: NodeClient, status: DeviceStatus, claim: install.Claim) -> bool:
    """Returns whether the disk had to be written."""
    name, keys = order.node.name, order.keys
    _require_hardware(order, client, status)
    if not client.needs_flash(claim):
        if status.rescue:
            raise Failure(
                f"{name} is in its rescue system, because no slot of its disk was started. Nothing was written. "
                f"To reinstall it, which erases its data, raise devices.{name}.generation"
            )
        log.info("%s: the disk already holds this device", name)
        return False
    bundle = bundles.ensure(order.recipe, order.board, keys, order.depots)
    log.info("%s: flashing %s", name, order.recipe.id)
    client.flash(request_of(order, claim, bundle), bundle.images())
    return True


def _emulator(order: FlashOrder) -> str | None:
    return order.recipe.folder(order.board).board.emulator


def _in_lab(order: FlashOrder) -> bool:
    return _emulator(order) is not None


def _installer_hint(order: FlashOrder) -> str:
    how = f" (`monok8s lab power-on {order.node.name} --installer`)" if _in_lab(order) else ""
    return f"start it into the installer{how} and run `pulumi up` again"


def _is_earlier(found: install.Install, order: FlashOrder) -> bool:
    return found.identity.generation < order.generation


def _require_same_settings(order: FlashOrder, client: NodeClient) -> None:
    """For a device that is adopted after a destroy or a lost state, when only it knows what it was flashed with."""
    held = once_reachable(client.config)
    cni.require_same(held.name, "bridge" if held.uses_bridge else held.cni_plugin, order.node.cni_plugin)
    if mistakes := list(fixed.changed(held, order.node, (order.board, order.board), in_lab=_in_lab(order))):
        raise ConfigError(mistakes)


def _without_identity(order: FlashOrder, client: NodeClient) -> install.Install:
    """For a running device whose identity sector is unreadable. Its cluster.env also has what it was flashed as."""
    name, held = order.node.name, client.config()
    stack, generation = (held.node_labels.get(label, "") for label in (names.STACK_LABEL, names.GENERATION_LABEL))
    damage = f"the identity sector on the disk of {name} is unreadable, so the disk may be failing"
    if (
        (stack, held.name) != (order.keys.stack_id, name)
        or not generation.isdecimal()
        or int(generation) < order.generation
    ):
        # Its rescue system would refuse the disk too, but only after the node had left the cluster.
        raise Failure(
            f"{damage}. Nothing was changed. To reinstall it, which erases its data, {_installer_hint(order)}"
        )
    log.warning("warning: %s. It is left as it is", damage)
    identity = install.Identity(stack=stack, device=name, generation=int(generation))
    return install.Install(identity=identity, nonce=f"generation-{generation}", finished=True)


def _send_away(order: FlashOrder, client: NodeClient, status: DeviceStatus, *, again: bool) -> None:
    name = order.node.name
    if again:
        raise Failure(f"{name} has started a slot instead of its rescue system; {_installer_hint(order)}")
    # All that could stop the flash is tried while the device still works.
    _require_hardware(order, client, status)
    bundles.ensure(order.recipe, order.board, order.keys, order.depots)
    removal.to_rescue(order, client, status)


def ensure_flashed(order: FlashOrder) -> Flashed:
    name, keys = order.node.name, order.keys
    host = Host(name=name, address=str(IPv4Interface(order.node.network.management_cidr).ip))
    client = NodeClient(keys, host, or_installer=True)
    identity = install.Identity(stack=keys.stack_id, device=name, generation=order.generation)
    if _in_lab(order):
        seed = install.Seed(authorized_key=keys.access.public, host_key=keys.installer.private)
        lab.Lab(order.lab).plug_in(name, seed)
    written, rebooted, sent_away, search = False, False, "", _Search(order)

    def reach() -> tuple[NodeClient, DeviceStatus]:
        try:
            return client, client.status()
        except Unreachable as absence:
            if rebooted or _in_lab(order):
                raise
            return search.elsewhere(absence)

    def running_install() -> install.Install:
        nonlocal written, rebooted, sent_away
        reached, status = reach()
        if status.locked:
            if not written:
                raise Failure(
                    f"{name} waits for the recovery key of its data. Run `monok8s unlock {name}`; "
                    f"or, to erase it, {_installer_hint(order)}"
                )
            # Firmware may measure a boot from the disk differently from the installer's.
            sshkeys.unlock(reached)
            raise Unreachable(f"{name} has not started since its data was opened")
        if not status.installer:
            if reached is not client:
                raise Unreachable(f"{name} runs at {reached.host.address}, and not at {host.address}")
            running = status.install or _without_identity(order, client)
            if not (order.reinstalls and _is_earlier(running, order)):
                if mistakes := list(fixed.other_encryption(name, status.encrypted, order.encrypt_data)):
                    raise ConfigError(mistakes)
                return running
            if sent_away != status.boot_id:
                _send_away(order, client, status, again=bool(sent_away))
                sent_away = status.boot_id
            raise Unreachable(f"{name} has not started its rescue system")
        if rebooted and status.rescue:
            raise Failure(
                f"{name} has started its rescue system instead of the slot that was flashed; its console says why. "
                f"To flash it again, raise devices.{name}.generation"
            )
        if not rebooted:
            claim = install.Claim(identity=identity, disk=order.disk, wipe=order.wipe)
            written |= _write(order, reached, status, claim)
            reached.leave_installer()
            log.info("%s: rebooting", name)
            rebooted = True
        raise Unreachable(f"{name} has not started from its disk; check the boot order of its firmware")

    try:
        found = once_reachable(
            running_install, timeout=_FLASH_TIME_WITH_QEMU if _emulator(order) == "qemu" else _FLASH_TIME
        )
    except Stranger as stranger:
        raise Failure(
            f"refusing to flash {name}: {stranger}, so it belongs to another stack, or to this one before its state "
            "was lost. Nothing was written. To keep it, restore the state or run `monok8s keys import`. "
            f"To erase it, {_installer_hint(order)}"
        ) from None
    if _is_earlier(found, order):
        raise Failure(
            f"{name} is running an earlier generation, and only the installer flashes; {_installer_hint(order)}"
        )
    return Flashed(
        host=host,
        role=order.node.cluster_role,
        board=order.board,
        endpoint=order.node.endpoint,
        stack_id=keys.stack_id,
        install=found.nonce,
        settings=settings_digest(order.node, order.disk, order.authorized_keys),
        cni=UNSET if order.node.uses_bridge else order.node.cni_plugin,
        taken_back=UNSET if written else True,
    )


def flash(order: FlashOrder) -> Flashed:
    flashed = ensure_flashed(order)
    if flashed.taken_back:
        _require_same_settings(order, NodeClient(order.keys, flashed.host))
    return flashed
