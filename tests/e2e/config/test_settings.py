"""The kubelet's overlay, LocalDNS, a credential provider and drift, on running nodes."""

import base64
import json
import re
import time
from pathlib import Path

import pytest

from support.build import mirror
from support.lab import nameserver, registry
from support.lab.cluster import apply, boot_ids, eventually_runs
from support.lab.overlays import lay_over
from support.lab.workstation import IMAGE, eventually, is_ready

pytestmark = pytest.mark.full
DEVICES = ("cp1", "w1")
HOLD = "/opt/monok8s/config/bootstrap.hold"
DROP_IN = "/etc/monok8s/kubelet.conf.d/50-monok8s.conf"
RESOLV_CONF = "/opt/monok8s/config/resolv.conf"
KUBELET = {"maxPods": 60, "evictionHard": {"memory.available": "50Mi"}, "cpuManagerPolicy": "static"}
KUBELET |= {"systemReserved": {"cpu": "100m"}}
PASSWORD = "it's $ecret #1"
PROVIDER = """#!/usr/bin/python3
import json, os, sys
request = json.load(sys.stdin)
login = {"username": sys.argv[1], "password": os.environ["PASSWORD"]}
answer = {"kind": "CredentialProviderResponse", "apiVersion": request["apiVersion"], "cacheKeyType": "Registry"}
json.dump(answer | {"auth": {request["image"].partition("/")[0]: login}}, sys.stdout)
"""


def address(cluster, device):
    return cluster.nodes()[device]["status"]["addresses"][0]["address"]


def capacities(cluster):
    return {name: int(node["status"]["capacity"]["pods"]) for name, node in cluster.nodes().items()}


def configz(cluster, device):
    return json.loads(cluster.run("kubectl", "get", f"--raw=/api/v1/nodes/{device}/proxy/configz"))["kubeletconfig"]


def settings(cluster, device):
    return cluster.device_status(device).get("settings", {})


def put(cluster, device, path, content):
    cluster.run("monok8s", "ssh", device, "--", f"cat > {path}", stdin=content)


def run_pod(cluster, name, image=IMAGE, program="busybox"):
    container = {"name": name, "image": image, "command": [program, "sleep", "inf"]}
    spec = {"nodeName": "w1", "terminationGracePeriodSeconds": 0, "containers": [container]}
    apply(cluster, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})


def in_pod(cluster, *command):
    return cluster.attempt("kubectl", "exec", "client", "--", *command).stdout.strip()


def lookup(name):
    return ("python3", "-c", f"import socket; print(socket.gethostbyname({name!r}))")


def resolves_everywhere(cluster, name):
    on_node = cluster.attempt("monok8s", "ssh", "w1", "--", *lookup(name)).stdout.strip()
    return on_node == in_pod(cluster, *lookup(name)) == nameserver.ANSWER


def test_drift_is_reported_and_put_right_on_a_node_with_no_settings(cluster):
    assert "drift" not in cluster.run("monok8s", "status")
    before = cluster.ssh("w1", f"cat /etc/resolv.conf {DROP_IN}")
    cluster.ssh("w1", f"touch {HOLD}; echo 'options debug' >> /etc/resolv.conf; rm {DROP_IN}")
    status = cluster.run("monok8s", "status")
    assert "w1: drift: /etc/resolv.conf was changed" in status
    assert f"w1: drift: {DROP_IN} was removed" in status
    assert "cp1: drift" not in status
    cluster.ssh("w1", f"rm {HOLD}")
    eventually(lambda: settings(cluster, "w1")["history"]["repairs"], "the node has put it right", 90)
    assert cluster.ssh("w1", f"cat /etc/resolv.conf {DROP_IN}") == before
    status = cluster.run("monok8s", "status")
    assert re.search(r"w1: drift repaired at 20\S+Z: /etc/resolv.conf was changed", status)
    assert "drift:" not in status


def test_an_owned_field_and_an_unknown_feature_gate_are_refused_at_preview(cluster):
    cluster.configure(cluster={"kubelet": {"featureGates": {"NoSuchGate": True}}})
    assert "cluster.kubelet.featureGates.NoSuchGate: is unknown" in cluster.logged("pulumi", "preview", fails=True)
    cluster.configure(cluster={"kubelet": {"clusterDNS": ["10.96.0.53"]}})
    assert "cluster.kubelet.clusterDNS: is monok8s's own" in cluster.logged("pulumi", "preview", fails=True)


def test_a_sysctl_is_set_and_restored_and_drift_of_it_a_label_and_dns_is_repaired(cluster):
    file = "/proc/sys/net/ipv4/tcp_keepalive_time"

    def in_force():
        values = cluster.ssh("w1", f"cat {file} /etc/resolv.conf").split()
        return values, cluster.nodes()["w1"]["metadata"]["labels"].get("rack")

    earlier = cluster.ssh("w1", f"cat {file}")
    cluster.configure(
        cluster={"host": {"sysctls": {"net.ipv4.tcp_keepalive_time": 601}}},
        devices={"w1": {"role": "worker", "board": "lab", "labels": {"rack": "7"}}},
    )
    preview = cluster.logged("pulumi", "preview")
    assert 'w1: host.sysctls["net.ipv4.tcp_keepalive_time"]: unset to "601"' in preview
    assert 'w1: labels.rack: unset to "7"' in preview
    cluster.up()
    wanted = in_force()
    assert (wanted[0][0], wanted[1]) == ("601", "7")
    cluster.run("kubectl", "label", "node", "w1", "rack-")
    cluster.ssh("w1", f"echo 602 > {file}; echo 'options debug' >> /etc/resolv.conf")
    eventually(lambda: in_force() == wanted, "the node has repaired all three", 90)
    cluster.configure(cluster={"host": None})
    cluster.up()
    assert cluster.ssh("w1", f"cat {file}") == earlier


def start_name_server(cluster):
    """On cp1, but not at its own address, which is its name server already. Returns the address."""
    upstream = address(cluster, "cp1").rpartition(".")[0] + ".200"
    cluster.ssh("cp1", f"ip address replace {upstream}/32 dev lo")
    put(cluster, "cp1", "/tmp/nameserver.py", Path(nameserver.__file__).read_text())
    cluster.ssh("cp1", f"setsid python3 /tmp/nameserver.py {upstream} /tmp/away >/dev/null 2>&1 </dev/null &")
    return upstream


def test_running_pods_follow_cluster_dns_and_status_says_that_the_lab_has_no_chrony(cluster):
    def coredns():
        pods = cluster.get("pods", "--namespace=kube-system", "--selector=k8s-app=kube-dns")["items"]
        return {pod["metadata"]["uid"]: pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods}

    upstream, before = start_name_server(cluster), coredns()
    run_pod(cluster, "client")
    eventually(lambda: in_pod(cluster, *lookup("kubernetes")) == "10.96.0.1", "the pod resolves", 120)
    assert in_pod(cluster, *lookup("before.site.test.")) == ""
    cluster.configure(cluster={"dns": [upstream], "ntp": [upstream]})
    cluster.up()
    # Enough names to reach both CoreDNS pods.
    for number in range(8):
        assert resolves_everywhere(cluster, f"n{number}.site.test.")
    assert "nameserver 10.96.0.10" in in_pod(cluster, "busybox", "cat", "/etc/resolv.conf")
    assert coredns() == before
    assert "chrony is not started" in cluster.run("monok8s", "status")


def set_up_local_dns(cluster):
    """With a name server on cp1, and the kubelet's settings. Returns what `pulumi up` printed."""
    upstream = start_name_server(cluster)
    for device in DEVICES:
        lines = f"nameserver\t127.0.0.53\r\nnameserver \t {upstream}\r\nsearch\tsite.test\r\noptions\tedns0"
        put(cluster, device, RESOLV_CONF, lines)
    cluster.configure(
        cluster={"kubelet": KUBELET, "localDNS": {"resolvConf": RESOLV_CONF, "cacheSeconds": 5, "cpuLimit": "500m"}},
        devices={"w1": {"role": "worker", "board": "lab", "kubelet": {"maxPods": 30}}},
    )
    return cluster.up()


@pytest.fixture
def local_dns(cluster):
    set_up_local_dns(cluster)
    run_pod(cluster, "client")
    eventually(lambda: resolves_everywhere(cluster, "www.site.test."), "the node and the pod resolve", 120)


def test_new_settings_show_in_the_preview_and_arrive_with_no_reboot(cluster):
    booted = boot_ids(cluster)
    output = set_up_local_dns(cluster)
    assert "w1: kubelet.maxPods: unset to 30" in output
    assert "cp1: localDNS: unset to true" in output
    assert "flashed with" not in output
    assert capacities(cluster) == {"cp1": 60, "w1": 30}
    assert boot_ids(cluster) == booted
    live = configz(cluster, "w1")
    assert (live["rotateCertificates"], live["cpuManagerPolicy"]) == (True, "static")
    assert live["authentication"]["webhook"]["enabled"]
    assert (live["evictionHard"]["memory.available"], live["evictionHard"]["nodefs.available"]) == ("50Mi", "10%")
    assert cluster.changes() == {}


def test_pods_and_the_node_resolve_through_local_dns_untracked(cluster, local_dns):
    assert cluster.ssh("w1", "cat /etc/resolv.conf") == "nameserver 169.254.10.10\nsearch site.test\noptions edns0"
    assert "nameserver 169.254.10.11" in in_pod(cluster, "busybox", "cat", "/etc/resolv.conf")
    assert in_pod(cluster, *lookup("kubernetes")) == "10.96.0.1"
    metrics = cluster.ssh("w1", f"busybox wget -qO- http://{address(cluster, 'w1')}:9253/metrics")
    assert all(re.search(rf'dns_requests_total.*server="dns://169.254.10.{n}:53".*zone="."', metrics) for n in (10, 11))
    # The cache's own queries to the Service are in the table, so it does list DNS.
    table = cluster.ssh("w1", "cat /proc/net/nf_conntrack")
    assert re.search(r"dst=10\.96\.0\.10 sport=\d+ dport=53 ", table)
    assert not re.search(r"dst=169\.254\.10\.1[01] sport=\d+ dport=53 |src=169\.254\.10\.1[01] \S+ sport=53 ", table)


def test_cached_names_resolve_while_the_upstream_is_away(cluster, local_dns):
    cluster.ssh("cp1", "touch /tmp/away")
    # Longer than the answer's life.
    time.sleep(6)
    eventually(lambda: resolves_everywhere(cluster, "www.site.test."), "the cache answers", 60)
    assert cluster.attempt("monok8s", "ssh", "w1", "--", *lookup("new.site.test.")).returncode
    cluster.ssh("cp1", "rm /tmp/away")


def test_coredns_has_its_limits_and_comes_back_when_killed_or_stuck(cluster, local_dns):
    def process():
        return cluster.ssh("w1", "pgrep -u nobody -x coredns; true")

    limits = cluster.ssh("w1", "cd /sys/fs/cgroup; cat */localdns/*quota_us */localdns/memory.limit* localdns/*.max; :")
    assert {"50000", str(128 << 20)} <= set(limits.split())
    for signal in ("KILL", "STOP"):
        pid = process()
        assert ":/localdns" in cluster.ssh("w1", f"cat /proc/{pid}/cgroup; kill -{signal} {pid}")
        eventually(lambda old=pid: process() not in ("", old), "there is a new CoreDNS", 120)
        eventually(lambda: resolves_everywhere(cluster, "www.site.test."), "it answers", 60)


def test_the_rules_the_interface_and_the_corefile_are_put_right(cluster, local_dns):
    damage = "nft flush table ip monok8s-localdns; ip link delete localdns; echo junk >> /etc/monok8s/Corefile"
    cluster.ssh("w1", f"touch {HOLD}; {damage}; echo junk > /var/lib/monok8s/settings.json")
    drift = " ".join(settings(cluster, "w1")["drift"])
    assert all(word in drift for word in ("NOTRACK", "interface", "Corefile", "settings.json"))
    cluster.ssh("w1", f"rm {HOLD}")
    eventually(lambda: "Corefile" in str(settings(cluster, "w1")["history"]), "the node has put it right", 90)
    assert settings(cluster, "w1")["drift"] == []
    assert resolves_everywhere(cluster, "other.site.test.")


def test_a_setting_that_breaks_the_kubelet_is_taken_back_and_reaches_no_other_node(cluster):
    kubelet = cluster.ssh("cp1", "pgrep -x kubelet")
    cluster.configure(cluster={"kubelet": KUBELET | {"tlsMinVersion": "NoSuchVersion"}})
    output = cluster.up(fails=True)
    assert re.search(r"w1: the settings were rolled back, since the kubelet exits: .*NoSuchVersion", output)
    assert cluster.ssh("cp1", "pgrep -x kubelet") == kubelet
    assert "tlsMinVersion" not in configz(cluster, "w1")
    assert "w1: rolled new settings back, since the kubelet exits" in cluster.run("monok8s", "status")


def test_upstreams_that_do_not_answer_are_taken_back(cluster, local_dns):
    given = json.dumps({"kubelet": {"maxPods": 31}, "localDNS": {"upstreams": [address(cluster, "w1")]}})
    result = cluster.attempt("monok8s", "ssh", "w1", "--", "ctl", "settings", "apply", "-", stdin=given)
    assert "rolled back, since the node's DNS does not answer" in result.stderr
    assert resolves_everywhere(cluster, "third.site.test.")


def test_a_power_cut_takes_settings_back(cluster):
    cluster.configure(cluster={"kubelet": KUBELET | {"podPidsLimit": 4096}})
    with cluster.start("pulumi", "up", "--yes", "--skip-preview", "--non-interactive") as up:
        eventually(lambda: "podPidsLimit" in cluster.at_console("w1", f"cat {DROP_IN}"), "the trial has begun")
        cluster.run("monok8s", "lab", "power-off", "w1")
        cluster.run("monok8s", "lab", "power-on", "w1")
        output = up.communicate()[0]
    assert up.returncode
    assert "w1: the settings were rolled back, since their trial was cut short" in output
    assert all("podPidsLimit" not in cluster.ssh(device, f"cat {DROP_IN}") for device in DEVICES)


def test_settings_survive_an_upgrade_and_the_kubelet_pulls_through_a_provider(cluster, local_dns, tmp_path):
    bridge = cluster.ssh("w1", "echo $SSH_CLIENT").split()[0]
    with registry.serving(bridge, "puller", PASSWORD, tmp_path) as server:
        busybox = base64.b64decode(cluster.ssh("w1", "busybox base64 /usr/bin/busybox"))
        image = f"{server.name}/team/tool:1"
        server.content.add_image(image, {"amd64": mirror.small_image("amd64", {"busybox": busybox})})
        trust = f"etc/containerd/certs.d/{server.name}/ca.crt"
        lay_over(cluster, {"usr/local/bin/lab-login": PROVIDER, trust: server.certificate})
        cluster.configure(version="1.34.3")
        cluster.up()
        eventually_runs(cluster, "v1.34.3", cp1="B", w1="B")
        assert capacities(cluster) == {"cp1": 60, "w1": 30}
        eventually(lambda: in_pod(cluster, *lookup("kubernetes")) == "10.96.0.1", "the pod resolves", 120)

        run_pod(cluster, "refused", image, "/busybox")
        eventually(lambda: "no basic auth credentials" in str(cluster.get("pod", "refused")), "the pull fails")
        cluster.run("kubectl", "delete", "pod", "refused")
        provider = {"name": "lab-login", "matchImages": [server.name], "args": ["puller"]}
        cluster.configure(cluster={"credentialProviders": [provider]})
        key = "credentialProviderSecrets.lab-login.PASSWORD"
        cluster.run("pulumi", "config", "set", "--secret", "--path", key, stdin=PASSWORD)
        cluster.up()
        run_pod(cluster, "pulled", image, "/busybox")
        eventually(lambda: is_ready(cluster.get("pod", "pulled")), "the pod runs", 120)
    shown = [cluster.run("pulumi", "stack", "export"), cluster.ssh("w1", "ctl status; ctl settings show")]
    shown.append(cluster.ssh("w1", "cat /var/log/monok8s/*.log"))
    assert [text for text in (*shown, *cluster.transcript) if "$ecret" in text] == []
    assert re.search(r"settings +lab-login, CoreDNS", cluster.ssh("w1", "ctl preflight; true"))

    # Removed settings leave the nodes.
    cluster.run("pulumi", "config", "rm", "credentialProviderSecrets")
    cluster.configure(
        cluster=dict.fromkeys(("kubelet", "localDNS", "credentialProviders")),
        devices={"w1": {"role": "worker", "board": "lab"}},
    )
    cluster.up()
    assert capacities(cluster) == {"cp1": 110, "w1": 110}
    assert "169.254" not in cluster.ssh("w1", "cat /etc/resolv.conf")
    assert in_pod(cluster, *lookup("kubernetes")) == "10.96.0.1", "a pod from before still has its name server"


def test_a_reset_leaves_nothing_of_local_dns(cluster, local_dns):
    cluster.ssh("w1", "ctl reset")
    left = "ip link; nft list ruleset; pgrep -l coredns; find /sys/fs/cgroup /var/lib/monok8s /etc/monok8s /run/monok8s"
    assert re.findall(r".*(?:localdns|coredns|settings\S*\.json|Corefile).*", cluster.ssh("w1", left)) == []
