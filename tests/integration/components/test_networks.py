import json

from integration.components.mocked import evaluate
from support.releases import VPP_BOARD

GATEWAYS = {
    "cp1": {"role": "control-plane", "board": "mono-gateway", "address": "192.168.1.20/24"},
    "w1": {"role": "worker", "board": "mono-gateway", "address": "192.168.1.21/24", "interface": "eth2"},
}


def of_kind(program, kind):
    return {resource.name: resource for resource in program.resources if resource.type.endswith(f":{kind}")}


def test_cilium_comes_operator_first_and_before_the_rollout():
    program = evaluate(devices=GATEWAYS, cluster=json.dumps({"cni": "cilium"}))
    configs = of_kind(program, "CiliumNodeConfig")
    assert {name: config.inputs["spec"]["defaults"]["devices"] for name, config in configs.items()} == {
        "cilium-board-mono-gateway": "eth1",
        "cilium-node-w1": "eth2",
    }
    operator = of_kind(program, "Deployment")["cilium-cilium-operator"]
    assert all(operator.name in program.before(config) for config in configs.values())
    assert set(configs) <= program.before(of_kind(program, "DaemonSet")["cilium-cilium"])
    assert "cilium-cilium" in program.before(of_kind(program, "Rollout")["rollout"])
    assert json.loads(program.command("fleet-w1-flash-1").stdin)["node"]["cniPlugin"] == "cilium"


def test_none_reaches_the_devices_and_installs_nothing():
    program = evaluate(cluster=json.dumps({"cni": "none"}))
    assert program.inputs().keys() == evaluate().inputs().keys()
    assert json.loads(program.command("fleet-w1-flash-1").stdin)["node"]["cniPlugin"] == "none"


def test_vpp_selects_its_node_only_while_it_has_ports():
    devices = {name: device | {"board": VPP_BOARD} for name, device in GATEWAYS.items()}
    devices["w1"]["vpp"] = {"ports": ["eth3"]}
    sets = of_kind(evaluate(devices=devices), "DaemonSet")

    def demands(name):
        affinity = sets[f"vpp-{name}"].inputs["spec"]["template"]["spec"]["affinity"]["nodeAffinity"]
        (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
        return [(field["operator"], *field["values"]) for field in term["matchFields"]]

    assert demands("w1") == [("In", "w1")]
    assert demands("cp1") == [("In", "cp1"), ("NotIn", "cp1")]


def test_another_network_on_a_flashed_stack_fails_the_preview(stack):
    stack.configure(cluster={"cni": "none"})
    run = stack.run("preview", ok=False)
    assert "was flashed for bridge; set it back" in run.text
    assert "Traceback" not in run.text
