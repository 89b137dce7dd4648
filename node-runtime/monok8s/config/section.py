"""What each subject of the node's spec implements. The trial, the rollback and the drift repair are nodespec.py's."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import ClassVar

from monok8s.base.schema import Fault, Rule
from monok8s.config.rules.settings import Object, changes
from monok8s.config.rules.spec import NodeSpec, at
from monok8s.config.rules.vitals import Watch
from monok8s.model.versions import Version
from monok8s.system.machine import Machine


class Cost(Enum):
    """What a change does to the node, in a preview's words."""

    NOTHING = ""
    SERVICE_RESTART = " (restarts {})"
    STATIC_POD_RESTART = " (restarts the static pod {})"
    REBOOT = " (reboots the node)"


class Section:
    """One subject. A method that is given a `machine` runs on the node, and the others also on the workstation.

    The `machine.config` that a method is given already holds the profile of its `spec`.
    """

    # Its keys in `NodeSpec.values`, each with the rule that reads it from a settings file, if it may be in one.
    keys: ClassVar[Mapping[str, Rule | None]]
    # Other sections' keys whose change also has it applied.
    follows: ClassVar[tuple[str, ...]] = ()
    cost: ClassVar[Cost] = Cost.NOTHING
    # The service or static pod of `cost`.
    restarts: ClassVar[str] = ""
    # False if the stored form is itself what is in force. Such a change is stored once the others have passed.
    has_trial: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return next(iter(self.keys))

    def differs(self, before: NodeSpec, after: NodeSpec) -> bool:
        old, new = before.values, after.values
        return any(at(old, key) != at(new, key) for key in (*self.keys, *self.follows))

    def validate(self, spec: NodeSpec, version: Version) -> Iterable[Fault]:
        """Finds the mistakes that the rule of one key cannot."""
        return ()

    def describe(self, before: Object, after: Object) -> list[str]:
        """Gives a line for each of its values that differs between two of `NodeSpec.public`."""
        lines = (line for key in self.keys for line in changes(at(before, key), at(after, key), key))
        return [line + self.cost.value.format(self.restarts) for line in lines]

    def watches(self, before: NodeSpec, after: NodeSpec) -> Watch:
        """Says what the change can break. Its trial waits for nothing else."""
        return Watch.NOTHING

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        """Raises if this node cannot take the spec. It changes nothing that is in force."""

    def usable(self, machine: Machine, spec: NodeSpec) -> tuple[NodeSpec, list[str]]:
        """Outside a trial: returns the spec less what this node cannot have now, and the cause of each omission."""
        return spec, []

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        """Puts the spec in force until the next boot. It also rolls back and repairs, and skips what is in force."""

    def confirm(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        """Does what must wait until the node has passed the trial. It also follows a rollback and a repair."""

    def drift(self, machine: Machine, spec: NodeSpec) -> Iterable[str | None]:
        """Says where what is in force differs from the spec. It runs every 20 s, and writes nothing."""
        return ()

    def load(self, spec: NodeSpec) -> NodeSpec:
        """Adds its values from a stored form other than settings.json and cluster.env."""
        return spec

    def store(self, machine: Machine, spec: NodeSpec) -> None:
        """Writes that stored form."""

    def remove(self, machine: Machine) -> None:
        """Removes what it has made from the settings, for `ctl reset`."""
