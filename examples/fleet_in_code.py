"""A lab whose devices come from code, with an object of one's own. Use it as the __main__.py of `monok8s new`."""

import json

import pulumi
import pulumi_kubernetes as kubernetes

import monok8s_pulumi as m
from monok8s_pulumi.config import parse_config

settings = pulumi.Config()
devices = {"cp1": {"role": "control-plane", "board": "lab"}}
devices |= {f"w{n + 1}": {"role": "worker", "board": "lab"} for n in range(settings.get_int("workers") or 0)}
# The same checks as a stack's file gets.
config = parse_config({"version": settings.require("version"), "devices": json.dumps(devices)})

keys = m.Keys("keys", m.KeysArgs(imported=settings.get_secret("keys")))
release = m.Release("release", m.ReleaseArgs(version=config.version, boards=["lab"], keys=keys))
fleet = m.Fleet("fleet", m.FleetArgs(devices=config.devices, release=release, keys=keys))
cluster = m.Cluster("cluster", m.ClusterArgs(fleet=fleet, keys=keys))
objects = m.ClusterObjects("objects", m.ClusterObjectsArgs(cluster=cluster))
rollout = m.Rollout("rollout", m.RolloutArgs(release=release, fleet=fleet, cluster=cluster, objects=objects, keys=keys))
joins = m.Joins("join", m.JoinsArgs(fleet=fleet, cluster=cluster, rollout=rollout, keys=keys))

kubernetes.core.v1.ConfigMap(
    "inventory",
    metadata={"name": "inventory", "namespace": "default"},
    data=fleet.nodes.apply(lambda nodes: {name: node["address"] for name, node in nodes.items()}),
    # Retained, so that `pulumi destroy` still needs no cluster.
    opts=pulumi.ResourceOptions(provider=objects.provider, depends_on=[joins], retain_on_delete=True),
)

pulumi.export("kubeconfig", cluster.kubeconfig)
pulumi.export("release", rollout.release)
