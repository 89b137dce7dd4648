"""Checks feature gates. A kubelet exits on one that it does not know, and on a change to a locked one."""

from collections.abc import Iterator, Mapping

from monok8s.base.schema import Fault, nearest
from monok8s.model import minors
from monok8s.model.versions import Version


def known(version: Version) -> dict[str, bool | None]:
    """Each gate with the value that it is locked to, if any. Empty for a minor that has no record."""
    gates: dict[str, bool | None] = {}
    for minor in minors.up_to(version) if minors.of(version) else ():
        gates |= dict.fromkeys(minor.added_gates.split())
        gates |= dict.fromkeys(minor.gates_locked_on.split(), True)
        gates |= dict.fromkeys(minor.gates_locked_off.split(), False)
        gates = {name: gates[name] for name in sorted(gates.keys() - minor.removed_gates.split())}
    return gates


def _fix(name: str, version: Version) -> str:
    if any(name in minor.removed_gates.split() for minor in minors.up_to(version)):
        return "remove it, as Kubernetes has"
    if later := next((minor.series for minor in minors.ALL if name in minor.added_gates.split()), None):
        return f"remove it until the nodes run {later[0]}.{later[1]}"
    near = nearest(name, known(version))
    return f"did you mean {near}?" if near else "remove it"


def faults(gates: Mapping[str, bool], version: Version) -> Iterator[Fault]:
    """One for each gate on which that version's kubelet would exit."""
    if not (table := known(version)):
        return
    for name, value in gates.items():
        place = ("featureGates", name)
        if name not in table:
            yield Fault(place, f"is unknown to the kubelet of {version}, which would exit", _fix(name, version))
        elif table[name] not in (None, value):
            yield Fault(place, f"is locked to {str(table[name]).lower()} in {version}", "remove it")


def of_flag(text: str) -> dict[str, bool]:
    """Reads `--feature-gates`, where a name may start with `kube:` and a value is one of Go's booleans."""
    pairs = (pair.partition("=") for pair in text.split(","))
    return {name.split(":")[-1].strip(): value.strip().lower() in ("1", "t", "true") for name, _, value in pairs}
