"""Keeps the labels and annotations of this node's Node object."""

from collections.abc import Mapping

from monok8s.base import documents
from monok8s.cluster.rules.kubeadm import node_labels
from monok8s.kube import kubectl
from monok8s.model import names
from monok8s.system.machine import Machine


def describe(machine: Machine, more_labels: Mapping[str, str | None]) -> None:
    notes = {
        names.RELEASE_ANNOTATION: machine.release.id,
        names.AUTHENTICATES_ANNOTATION: machine.release.id,
        names.SLOT_ANNOTATION: machine.slot,
        names.INPUTS_ANNOTATION: documents.encode(machine.release.inputs).decode(),
    }
    metadata = {"labels": {**node_labels(machine.config, machine.release), **more_labels}, "annotations": notes}
    patch = documents.encode({"metadata": metadata})
    kubectl.as_node("patch", "node", machine.config.name, "--type=merge", f"--patch={patch.decode()}")
