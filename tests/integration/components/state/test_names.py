"""Tokens and child names are in every user's state. A change here needs an alias, or it flashes and joins again."""

import pytest

from integration.components.mocked import COMMAND, IMAGE, evaluate

RBAC = "kubernetes:rbac.authorization.k8s.io/v1"
ADMISSION = "kubernetes:admissionregistration.k8s.io/v1"
CRD = "kubernetes:apiextensions.k8s.io/v1:CustomResourceDefinition"
CHILDREN = {
    None: [
        "monok8s:index:Keys keys",
        "monok8s:index:Release release",
        "monok8s:index:Fleet fleet",
        "monok8s:index:Cluster cluster",
        "monok8s:index:ClusterObjects objects",
        "monok8s:index:Rollout rollout",
        "monok8s:index:Joins join",
        "monok8s:index:NodeSettings settings",
    ],
    "keys": [f"{COMMAND} keys", f"{COMMAND} keys-copy"],
    "release": [
        f"{COMMAND} release-builder",
        f"{IMAGE} release-lab-uboot-tools",
        f"{IMAGE} release-lab-initramfs",
        f"{IMAGE} release-lab-node-control",
        f"{IMAGE} release-lab-root",
        f"{IMAGE} release-lab-firmware",
        f"{COMMAND} release-lab-bundle",
    ],
    "fleet": [
        f"{COMMAND} fleet-lab",
        f"{COMMAND} fleet-lab-cp1",
        f"{COMMAND} fleet-lab-w1",
        f"{COMMAND} fleet-lab-w2",
        "monok8s:index:Device fleet-cp1",
        "monok8s:index:Device fleet-w1",
        "monok8s:index:Device fleet-w2",
    ],
    "fleet-cp1": [f"{COMMAND} fleet-cp1-flash-1", f"{COMMAND} fleet-cp1-access"],
    "cluster": [f"{COMMAND} cluster", f"{COMMAND} cluster-endpoint"],
    "objects": [
        "pulumi:providers:kubernetes objects",
        f"{CRD} objects-monoksconfigs.monok8s.io",
        f"{CRD} objects-osupgrades.monok8s.io",
        f"{CRD} objects-osupgradeprogresses.monok8s.io",
        "kubernetes:core/v1:Namespace objects-monok8s-system",
        "kubernetes:core/v1:ServiceAccount objects-monok8s-agent",
        f"{RBAC}:ClusterRole objects-monok8s-agent",
        f"{RBAC}:ClusterRoleBinding objects-monok8s-agent",
        f"{RBAC}:Role objects-monok8s-agent",
        f"{RBAC}:RoleBinding objects-monok8s-agent",
        f"{ADMISSION}:ValidatingAdmissionPolicy objects-monok8s-agent",
        f"{ADMISSION}:ValidatingAdmissionPolicyBinding objects-monok8s-agent",
        "kubernetes:apps/v1:DaemonSet objects-monok8s-agent",
        "kubernetes:core/v1:ServiceAccount objects-monok8s-controller",
        f"{RBAC}:ClusterRole objects-monok8s-controller",
        f"{RBAC}:ClusterRoleBinding objects-monok8s-controller",
        f"{RBAC}:Role objects-monok8s-controller",
        f"{RBAC}:RoleBinding objects-monok8s-controller",
        "kubernetes:apps/v1:Deployment objects-monok8s-controller",
    ],
    "rollout": [
        f"{COMMAND} rollout-members",
        f"{COMMAND} rollout-trust",
        f"{COMMAND} rollout-depot",
        "kubernetes:monok8s.io/v1alpha1:OSUpgrade rollout-upgrade",
        f"{COMMAND} rollout-follow",
    ],
    "join": [
        *(f"{COMMAND} join-{name}" for name in ("addons", "encryption", "images")),
        f"{COMMAND} join-w1-1",
        f"{COMMAND} join-w2-1",
        *(f"{COMMAND} join-{name}-profile" for name in ("cp1", "w1", "w2")),
    ],
    "settings": [f"{COMMAND} settings-cp1", f"{COMMAND} settings-w1", f"{COMMAND} settings-w2"],
}


@pytest.mark.parametrize("component", CHILDREN)
def test_a_component_keeps_its_childrens_tokens_and_names(component):
    program = evaluate()
    children = [child for child in program.resources if getattr(program.parent(child), "name", None) == component]
    assert sorted(f"{child.type} {child.name}" for child in children) == sorted(CHILDREN[component])
