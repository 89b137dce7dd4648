"""What each step answers when all goes well. As a program, it stands in for `monok8s`."""

import json
import os
import sys
from pathlib import Path

TOKEN = "the-administrators-credential"


def kubeconfig(port):
    return json.dumps(
        {
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "users": [{"name": "u", "user": {"token": TOKEN}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
    )


def _flashed(order):
    # Here, because most steps need no more than the standard library and so start much faster.
    from monok8s.base import documents
    from monok8s_pulumi.device.ssh import Host
    from monok8s_pulumi.steps.flash import settings_digest
    from monok8s_pulumi.steps.requests import Flashed, FlashOrder

    order = documents.decode(json.dumps(order), FlashOrder, "the order")
    flashed = Flashed(
        host=Host(name=order.node.name, address=order.node.address),
        role=order.node.cluster_role,
        board=order.board,
        endpoint=order.node.endpoint,
        stack_id=order.keys.stack_id,
        install=f"{order.node.name}-{order.generation}",
        settings=settings_digest(order.node, order.disk, order.authorized_keys),
        **({} if order.node.uses_bridge else {"cni": order.node.cni_plugin}),
    )
    return documents.encode(flashed).decode()


def answer(step, request, api_port):
    match step:
        case "lab-device":
            return request["address"] or f"127.0.0.{sum(request['name'].encode()) % 250 + 2}/24"
        case "flash":
            return _flashed(request)
        case "cluster":
            return kubeconfig(api_port)
        case "lab-network":
            return "127.0.0.0/24"
        case "join-cluster":
            return request["terms"]["kubeconfig"]
        case "depot":
            return json.dumps({"releases": [{"id": request["recipe"]["id"], "board": "lab", "url": "http://depot/"}]})
        case "follow":
            return json.dumps({"release": request["release"]})
    return ""


if __name__ == "__main__":
    step = sys.argv[2]
    with Path("ran").open("a") as ran:
        print(step, file=ran)
    if step == "keys":
        from monok8s_pulumi.cli.main import main

        main()
    print(answer(step, json.load(sys.stdin), os.environ["API_PORT"]))
