"""The Node's labels. A kubelet may not change its taints, so the stack does that, and the node only stores them."""

import json
from collections.abc import Iterable
from typing import Any

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.base.retry import wait
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.section import Section
from monok8s.kube import kubectl
from monok8s.model import names
from monok8s.system.machine import Machine

# The keys of the labels that the node has set. By it, a label that was only tried is removed after a power cut.
OWNED = f"{names.GROUP}/labels"
# The Node is known to have none of ours, so the API need not be asked.
UNLABELLED = paths.RUN / "unlabelled"


def _metadata(machine: Machine) -> dict[str, Any] | None:
    """Reads the Node's metadata, or gives None unless the API answers at once."""
    # The API gets less time than kubectl, which is slow to start on a small board.
    options = (f"--kubeconfig={paths.KUBELET_CONF}", "--request-timeout=2s")
    try:
        answer = run("kubectl", "get", "--raw", f"/api/v1/nodes/{machine.config.name}", *options, timeout=15)
    except Failure:
        return None
    return dict(json.loads(answer)["metadata"])


def _owned(metadata: dict[str, Any]) -> list[str]:
    return str(metadata.get("annotations", {}).get(OWNED, "")).split()


def _wrong(metadata: dict[str, Any], wanted: dict[str, str], earlier: Iterable[str] = ()) -> dict[str, str | None]:
    """The labels to set, and with None those to remove."""
    keys = {*_owned(metadata), *earlier, *wanted}
    return {key: wanted.get(key) for key in sorted(keys) if metadata.get("labels", {}).get(key) != wanted.get(key)}


def _is_idle(spec: NodeSpec) -> bool:
    return not paths.BOOTSTRAPPED.exists() or (not spec.profile.labels and UNLABELLED.exists())


def _label(machine: Machine, wanted: dict[str, str], earlier: Iterable[str]) -> str | None:
    if not (metadata := _metadata(machine)):
        return "the cluster's API does not answer"
    if (wrong := _wrong(metadata, wanted, earlier)) or _owned(metadata) != sorted(wanted):
        UNLABELLED.unlink(missing_ok=True)
        patch = {"metadata": {"labels": wrong, "annotations": {OWNED: " ".join(sorted(wanted)) or None}}}
        kubectl.as_node("patch", "node", machine.config.name, "--type=merge", f"--patch={json.dumps(patch)}")
    if not wanted:
        files.write(UNLABELLED, "")
    return None


class Labels(Section):
    keys = {"labels": None, "taints": None, "schedulable": None}

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        if before.profile.labels != spec.profile.labels:
            wait(lambda: _label(machine, spec.profile.labels, before.profile.labels), 120, interval=2)
        elif not _is_idle(spec):
            # If the API is unavailable, this is left to the drift repair.
            _label(machine, spec.profile.labels, ())

    def drift(self, machine: Machine, spec: NodeSpec) -> Iterable[str]:
        if _is_idle(spec) or not (metadata := _metadata(machine)):
            return []
        return [f"the Node's label {key} was changed" for key in _wrong(metadata, spec.profile.labels)]
