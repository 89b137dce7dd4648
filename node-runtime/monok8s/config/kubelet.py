import json
import os
from contextlib import suppress
from typing import NoReturn

from monok8s.base import paths
from monok8s.cluster.rules import kubeadm
from monok8s.config import nodespec, rendering
from monok8s.config.rules.settings import Settings
from monok8s.config.sections import management
from monok8s.system.machine import Machine


def _forget_other_policies(in_force: Settings) -> None:
    """Removes a manager's state that is damaged or of another policy, since the kubelet would exit on it."""
    configuration = rendering.cluster_configuration() | in_force.kubelet
    for manager in ("cpu", "memory"):
        state, policy = paths.KUBELET / f"{manager}_manager_state", configuration.get(f"{manager}ManagerPolicy")
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            if json.loads(state.read_bytes())["policyName"].lower() == (policy or "none").lower():
                continue
        state.unlink(missing_ok=True)


def become_kubelet(machine: Machine) -> NoReturn:
    stored = (paths.KUBELET / "kubeadm-flags.env").read_text()
    written = kubeadm.kubelet_flags(kubeadm.with_node_ip(stored, management.in_force(machine).config), machine.release)
    in_force = (nodespec.running() or nodespec.Running()).in_force
    rendering.DROP_INS.mkdir(parents=True, exist_ok=True)
    flags = [
        f"--config={paths.KUBELET / 'config.yaml'}",
        f"--config-dir={rendering.DROP_INS}",
        f"--kubeconfig={paths.KUBELET_CONF}",
        f"--bootstrap-kubeconfig={paths.KUBERNETES / 'bootstrap-kubelet.conf'}",
        *kubeadm.with_labels(written, machine.config, machine.release),
    ]
    if in_force.credential_providers:
        flags.append(f"--image-credential-provider-config={rendering.PROVIDER_CONFIG}")
        flags.append(f"--image-credential-provider-bin-dir={in_force.credential_provider_dir}")
    _forget_other_policies(in_force)
    os.execvp("kubelet", ["kubelet", *flags])
