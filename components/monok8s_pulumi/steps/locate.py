"""Finds the device that a flash is for: at its address, or where an installer with its serial waits."""

import math
import time

from monok8s.base.errors import Unreachable
from monok8s.install.rules.discovery import fingerprint
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device import discovery
from monok8s_pulumi.device.ssh import Connection, Host, Stranger
from monok8s_pulumi.steps.requests import FlashOrder

_LOOK_EVERY = 10


class Search:
    def __init__(self, order: FlashOrder) -> None:
        self._order = order
        self._seen: list[discovery.Sighting] = []
        self._looked = -math.inf

    def _sightings(self) -> list[discovery.Sighting]:
        if time.monotonic() - self._looked > _LOOK_EVERY:
            self._seen = discovery.find(discovery.around(self._order.node.network.management_cidr))
            self._looked = time.monotonic()
        return self._seen

    def elsewhere(self, absence: Unreachable) -> tuple[Connection, DeviceStatus]:
        """For a device that does not answer at its address. Raises that again, with what was seen instead."""
        order, name = self._order, self._order.node.name
        sightings, notes = self._sightings(), []
        for address, answer in sightings:
            if not order.serial or answer.serial != order.serial:
                continue
            if answer.seed != fingerprint(order.keys.access.public):
                notes.append(f"Its installer, at {address}, lacks this stack's seed: use a medium of `monok8s media`")
                continue
            connection = Connection(order.keys, Host(name=name, address=address), or_installer=True)
            try:
                return connection, connection.status()
            # Anyone can answer a probe, so a wrong answer must not end the wait.
            except (Stranger, Unreachable) as fault:
                notes.append(str(fault))
        if sightings and not notes:
            waiting = ", ".join(f"{answer.serial} at {address}" for address, answer in sightings[:10])
            advice = f"none has the serial {order.serial}" if order.serial else f"set devices.{name}.serial to its own"
            notes.append(f"Installers are waiting ({waiting}); {advice}")
        raise Unreachable(". ".join([str(absence), *notes[:3]]))
