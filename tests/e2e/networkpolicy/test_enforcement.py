"""NetworkPolicy on the bridge. `make conformance` can run Kubernetes' own tests of what a policy means."""

import time

import pytest

from support.lab import formed
from support.lab.cluster import apply, eventually_runs
from support.lab.restores import power_cycle
from support.lab.workload import pod_on
from support.lab.workstation import eventually

pytestmark = pytest.mark.full
DNS = {"namespaceSelector": {}, "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}}
# It tries from its very start, and says so each time that it gets through.
KNOCK = "while :; do busybox nc -w 1 {} 80 </dev/null && echo through; busybox usleep 50000; done"


def policy(name, app, kind, *rules):
    spec = {"podSelector": {"matchLabels": {"app": app}}, "policyTypes": [kind], kind.lower(): list(rules)}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec}


def start(cluster, *pods):
    apply(cluster, *pods)
    cluster.run("kubectl", "wait", "--for=condition=Ready", "--timeout=120s", "pods", "--all")


def address(cluster, pod):
    return cluster.get("pod", pod)["status"]["podIP"]


def reaches(cluster, pod, target):
    fetch = ("busybox", "wget", "-qO-", "-T2", f"http://{target}/hostname")
    return not cluster.attempt("kubectl", "exec", pod, "--", "busybox", "timeout", "2", *fetch).returncode


def resolves(cluster, pod):
    lookup = ("busybox", "timeout", "2", "busybox", "nslookup", "-type=a", "kubernetes.default.svc.cluster.local")
    return "10.96.0.1" in cluster.attempt("kubectl", "exec", pod, "--", *lookup).stdout


def server(node, name):
    return pod_on(node, name, "busybox", "httpd", "-f", "-h", "/etc")


def test_a_policy_holds_for_a_new_pod_while_the_agent_restarts_and_while_the_node_boots(cluster):
    start(cluster, server("cp1", "far"), server("w1", "near"), server("w1", "friend"))
    far, near = address(cluster, "far"), address(cluster, "near")
    assert reaches(cluster, "far", near) and reaches(cluster, "friend", near)
    friends = {"from": [{"podSelector": {"matchLabels": {"app": "far"}}}], "ports": [{"port": 80}]}
    apply(cluster, policy("near", "near", "Ingress", friends), policy("prisoner", "prisoner", "Egress"))
    eventually(lambda: not reaches(cluster, "friend", near), "a pod of the same node is refused", 20)
    assert reaches(cluster, "far", near) and reaches(cluster, "near", far)
    link_local = cluster.run("kubectl", "exec", "near", "--", "busybox", "ip", "-6", "address", "show", "eth0").split()
    ping = ("busybox", "ping6", "-c1", "-W2", link_local[link_local.index("inet6") + 1].partition("/")[0] + "%eth0")
    assert "0 packets received" in cluster.attempt("kubectl", "exec", "friend", "--", *ping).stdout

    # The same command gets through from a pod that no policy selects, even from a hook that holds its status back.
    knock = ("busybox", "sh", "-c", KNOCK.format(far))
    free = pod_on("w1", "free", *knock)
    hook = ["busybox", "wget", "-qO-", "-T5", f"http://{far}/hostname"]
    free["spec"]["containers"][0]["lifecycle"] = {"postStart": {"exec": {"command": hook}}}
    start(cluster, pod_on("w1", "prisoner", *knock), free)
    eventually(lambda: "through" in cluster.run("kubectl", "logs", "free"), "the free pod gets through", 20)

    cluster.ssh("w1", "pkill -KILL -f 'ctl agen[t]'")
    assert reaches(cluster, "far", near) and not reaches(cluster, "friend", near)
    time.sleep(5)
    assert set(cluster.run("kubectl", "logs", "prisoner").splitlines()) == {"nc: timed out"}

    power_cycle(cluster, "w1")
    eventually_runs(cluster, f"v{formed.VERSION}", cp1="A", w1="A")
    eventually(lambda: cluster.get("pod", "prisoner")["status"]["containerStatuses"][0]["restartCount"], "it restarts")
    eventually(lambda: reaches(cluster, "far", address(cluster, "near")), "an allowed client gets through again")
    said = cluster.ssh("w1", "cat /var/log/pods/default_prisoner_*/*/*.log")
    assert "timed out" in said and "through" not in said

    cluster.ssh("w1", "nft delete table inet monok8s-policy")
    eventually(lambda: not reaches(cluster, "prisoner", far), "the table is made again", 40)

    cluster.configure(cluster={"networkPolicy": False})
    assert "will no longer enforce these NetworkPolicies: default/near, default/prisoner" in cluster.up()
    eventually(lambda: reaches(cluster, "prisoner", far), "nothing is enforced", 90)
    assert "monok8s-policy" not in cluster.ssh("w1", "nft list tables")
    cluster.configure(cluster={"networkPolicy": None})
    assert "begin to count with this update: default/near, default/prisoner" in cluster.preview()


def test_local_dns_answers_just_the_pods_that_may_ask_coredns(cluster):
    cluster.configure(cluster={"localDNS": True})
    cluster.up()
    start(cluster, server("w1", "asks"), server("w1", "mute"))
    assert "169.254.10.11" in cluster.run("kubectl", "exec", "asks", "--", "busybox", "cat", "/etc/resolv.conf")
    assert resolves(cluster, "mute")
    to_dns = {"to": [DNS], "ports": [{"port": 53, "protocol": "UDP"}]}
    only_pods = policy("dns", "", "Ingress", {"from": [{"namespaceSelector": {}}]})
    only_pods["metadata"]["namespace"], only_pods["spec"]["podSelector"] = "kube-system", DNS["podSelector"]
    apply(cluster, policy("asks", "asks", "Egress", to_dns), policy("mute", "mute", "Egress"), only_pods)
    eventually(lambda: not resolves(cluster, "mute"), "the pod that may not ask gets no answer", 20)
    # A name that no cache has yet.
    cluster.run("kubectl", "create", "service", "clusterip", "fresh", "--tcp=80", "--clusterip=10.96.7.7")
    time.sleep(2)
    lookup = ("busybox", "nslookup", "-type=a", "fresh.default.svc.cluster.local")
    assert "10.96.7.7" in cluster.run("kubectl", "exec", "asks", "--", *lookup)
