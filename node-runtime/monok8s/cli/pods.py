"""`ctl agent` and `ctl controller`. Their modules are not imported until one of them runs."""

import argparse
import os
from pathlib import Path

from monok8s.base import schema
from monok8s.base.errors import Failure
from monok8s.cli import shell
from monok8s.model import names, workloads
from monok8s.model.nodeconfig import NodeConfig
from monok8s.observe.rules import metrics


def agent_flags(parser: argparse.ArgumentParser) -> None:
    text = "the node's cluster.env, for a name and an endpoint that the pod does not give; default: $CLUSTER_ENV_FILE"
    parser.add_argument("--env-file", type=Path, help=text)


def controller_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", type=Path, help="to run it outside a pod")
    parser.add_argument("-n", "--namespace", help=f"with --kubeconfig; default: {names.NAMESPACE}")


def _require_pod(command: str) -> None:
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise Failure(
            f"the {command} runs in a pod; `pulumi up` starts it, or `ctl create {command} | kubectl apply -f -`"
        )


def _node_config(file: Path | str | None) -> NodeConfig:
    if not file:
        raise Failure("the agent needs its node's name and its cluster's endpoint; set NODE_NAME, or give --env-file")
    from monok8s.system.machine import own_config

    return own_config(Path(file))


def agent(arguments: argparse.Namespace) -> None:
    from monok8s.kube import api, loop
    from monok8s.networkpolicy import enforcer, host
    from monok8s.observe import exporter
    from monok8s.upgrade import agent, hostlink

    _require_pod("agent")
    # Read only if it is needed, so that a mistake in the file does not silence the agent.
    file = arguments.env_file or os.environ.get("CLUSTER_ENV_FILE")
    node = os.environ.get("NODE_NAME") or _node_config(file).name
    if os.environ.get(workloads.ENDPOINT_FROM_NODE):
        server, _, port = _node_config(file).endpoint.rpartition(":")
        os.environ.update(KUBERNETES_SERVICE_HOST=server, KUBERNETES_SERVICE_PORT=port)
    own = hostlink.OwnHost()
    worker = agent.Agent(api.Api.of_pod(), node, own)
    turns = exporter.Turns(worker.turn)
    address = os.environ.get(exporter.VARIABLE) or f":{metrics.AGENT_PORT}"
    exporter.serve(address, turns.samples, exporter.HostMetrics(node, own, exporter.host_report).samples)
    policies = enforcer.Enforcer(api.Api.of_pod(), node, host.Host(hostlink.HOSTS_ROOT, hostlink.HOSTS_NFT))
    loop.beside(policies, policies.turn)
    loop.forever(worker, turns.turn)


def controller(arguments: argparse.Namespace) -> None:
    from monok8s.kube import api, loop
    from monok8s.observe import exporter
    from monok8s.upgrade import controller

    if arguments.kubeconfig:
        cluster = api.Api.of_file(arguments.kubeconfig, arguments.namespace or names.NAMESPACE)
    elif arguments.namespace:
        raise Failure("in a pod the controller works in the pod's namespace; drop --namespace, or give --kubeconfig")
    else:
        _require_pod("controller")
        cluster = api.Api.of_pod()
    # The pod's name outlasts a reboot, after which the controller need not wait out its own lease.
    identity = os.environ.get("POD_NAME") or f"{os.uname().nodename}-{os.getpid()}"
    enforces = schema.BOOLEANS.get(os.environ.get(workloads.NETWORK_POLICY, "").strip().lower(), True)
    own = controller.Controller(cluster, identity, network_policy=enforces)
    turns = exporter.Turns(own.turn)
    # On someone's workstation it opens no port unasked.
    usual = "off" if arguments.kubeconfig else f":{metrics.CONTROLLER_PORT}"
    exporter.serve(os.environ.get(exporter.VARIABLE) or usual, turns.samples, lambda: metrics.of_controller(own.seen))
    loop.forever(own, turns.turn)


def add_to(commands: shell.Commands) -> None:
    agent_flags(shell.add(commands, "agent", "the node agent", agent, timed=True))
    controller_flags(shell.add(commands, "controller", "the rollout controller", controller, timed=True))
