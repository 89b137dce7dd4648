"""Each step by the name in its command's text. Old state holds these names, so none may change."""

from collections.abc import Callable
from typing import Any

from monok8s_pulumi.steps import (
    access,
    addons,
    encryption,
    endpoint,
    external,
    flash,
    follow,
    images,
    keys,
    membership,
    prepare,
    profile,
    repair,
    repository,
    settings,
    trust,
)

STEPS: dict[str, Callable[[Any], object]] = {
    "keys": keys.make,
    "stack-id": keys.stack_id,
    "keep-keys": keys.keep,
    "builder": prepare.make_builder,
    "bundle": prepare.bundle,
    "push-node-control": prepare.push_node_control,
    "lab-network": prepare.lab_network,
    "lab-device": prepare.lab_device,
    "lab-remove-network": prepare.lab_remove_network,
    "lab-remove-device": prepare.lab_remove_device,
    "flash": flash.flash,
    "access": access.apply,
    "cluster": membership.cluster,
    "endpoint": endpoint.apply,
    "members": repair.members,
    "trust": trust.spread,
    "depot": repository.fill,
    "follow": follow.follow,
    "join": membership.join,
    "join-cluster": external.join_cluster,
    "join-worker": external.join_worker,
    "objects": external.install_objects,
    "profile": profile.apply,
    "encryption": encryption.apply,
    "addons": addons.apply,
    "images": images.apply,
    "settings": settings.apply,
}
