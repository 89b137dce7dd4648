import os
from typing import NoReturn

from monok8s.host import paths
from monok8s.model import kubeadm
from monok8s.model.release import ReleaseInfo


def become_kubelet(release: ReleaseInfo) -> NoReturn:
    flags = [
        f"--config={paths.KUBELET / 'config.yaml'}",
        f"--kubeconfig={paths.KUBELET_CONF}",
        f"--bootstrap-kubeconfig={paths.KUBERNETES / 'bootstrap-kubelet.conf'}",
        *kubeadm.kubelet_flags((paths.KUBELET / "kubeadm-flags.env").read_text(), release),
    ]
    os.execvp("kubelet", ["kubelet", *flags])
