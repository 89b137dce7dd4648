"""A user's own resources on `objects.provider`."""

from integration.components.engine import Checkout
from integration.components.state.test_lost_state import strict

PROGRAM = """
import types
import pulumi, pulumi_kubernetes
from monok8s_pulumi.config import ClusterConfig
from monok8s_pulumi.resources import objects

access, endpoint = pulumi.Output.secret("{{}}"), pulumi.Output.from_input("127.0.0.1:6443")
cluster = types.SimpleNamespace(join=None, config=ClusterConfig(), kubeconfig=access, endpoint=endpoint)
made = objects.ClusterObjects("objects", objects.ClusterObjectsArgs(cluster=cluster))
options = pulumi.ResourceOptions(provider=made.{provider})
pulumi_kubernetes.core.v1.ConfigMap("{name}", metadata={{"name": "mine"}}, opts=options)
"""


def test_one_from_the_shared_provider_stays_and_a_renamed_one_is_not_adopted_and_deleted(tmp_path, api):
    # A plugin from 4.29 on, and a cluster that holds every object already.
    checkout = strict(Checkout(tmp_path, api.server_port))

    def up(name, provider="provider", ok=True):
        (tmp_path / "__main__.py").write_text(PROGRAM.format(name=name, provider=provider))
        return checkout.run("up", ok=ok)

    # As 3631a2f made it.
    up("first", "adopting_provider")
    assert up("first").steps["first"] == ["same"]
    renamed = up("second", ok=False)
    assert "the object already exists" in renamed.text
    assert "first" in renamed.state and "an object was deleted" not in renamed.text
