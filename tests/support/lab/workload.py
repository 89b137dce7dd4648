"""A server on cp1, and its client on w1."""

import yaml

from support.lab.workstation import IMAGE, eventually


def pod_on(node, name, *command):
    container = {"name": name, "image": IMAGE, "imagePullPolicy": "Never", "command": command}
    spec = {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [container]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}


def service_answers(workstation):
    fetch = ("busybox", "wget", "-qO-", "-T2", "http://server.default.svc.cluster.local/hostname")
    return workstation.attempt("kubectl", "exec", "client", "--", *fetch).stdout.strip() == "server"


def start_service(workstation):
    service = {"selector": {"app": "server"}, "ports": [{"port": 80}]}
    objects = [
        pod_on("cp1", "server", "busybox", "httpd", "-f", "-v", "-h", "/etc"),
        pod_on("w1", "client", "busybox", "sleep", "inf"),
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "server"}, "spec": service},
    ]
    workstation.run("kubectl", "apply", "--filename=-", stdin=yaml.safe_dump_all(objects))
    # A pod can run, and be entered, before its status tells its address.
    workstation.run("kubectl", "wait", "--for=condition=Ready", "--timeout=120s", "pod/server", "pod/client")
    eventually(lambda: service_answers(workstation), "the Service answers", 120)
