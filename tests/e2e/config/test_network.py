"""Links, the management address, the endpoint and kube-proxy's mode, each changed in place."""

import json

import pytest

from support.lab import formed, workload
from support.lab import workstation as workstations
from support.lab.client import in_use
from support.lab.cluster import apply, boot_ids, eventually_runs
from support.lab.restores import power_cycle
from support.lab.workstation import eventually

pytestmark = pytest.mark.full
VERSION = f"v{formed.VERSION}"
WORKER, PLANE = {"role": "worker", "board": "lab"}, {"role": "control-plane", "board": "lab"}
NET = formed.PAIR.subnet.removesuffix(".0/24")
DHCP_SERVER = r"""
ip link add eth2 type veth peer far && ip netns add far && ip link set far netns far
ip -n far address add 10.215.2.1/24 dev far && ip -n far link set far up
printf 'interface far\nstart 10.215.2.50\nend 10.215.2.50\noption subnet 255.255.255.0\nlease_file /tmp/l\n' >/tmp/d
touch /tmp/l && ip netns exec far busybox udhcpd /tmp/d </dev/null >/dev/null 2>&1
"""


def network_of(cluster):
    return cluster.at_console("w1", "ip -brief -4 address | grep -v 'veth\\|cni0'; ip route | grep -v 10.244")


def cut_power_during(cluster, check):
    with cluster.start("pulumi", "up", "--yes", "--skip-preview", "--non-interactive") as up:
        eventually(lambda: check(network_of(cluster)), "the trial has begun", interval=0.1)
        power_cycle(cluster, "w1")
        assert "w1: the settings were rolled back, since their trial was cut short" in up.communicate()[0]


def test_links_need_no_reboot_last_through_one_and_are_undone(cluster):
    booted, before = boot_ids(cluster), network_of(cluster)
    cluster.ssh("w1", DHCP_SERVER)
    route = {"to": "10.215.9.0/24", "via": "10.215.1.1"}
    links = {
        "lan": {"bridge": {}, "address": ["10.215.1.7/24", "fd00:215::7/64"], "mtu": 1400, "routes": [route]},
        "eth0": {"address": "10.215.3.7/24"},
    }
    cluster.configure(devices={"w1": WORKER | {"links": links | {"eth2": {"address": "dhcp"}}}})
    assert "w1: links.lan.mtu: unset to 1400" in cluster.preview()
    cluster.up()
    assert "10.215.2.50/24" in network_of(cluster)
    assert (boot_ids(cluster), cluster.changes()) == (booted, {})

    power_cycle(cluster, "w1")
    eventually_runs(cluster, VERSION, cp1="A", w1="A")
    assert "the link eth2 is not set up" in cluster.device_status("w1")["settings"]["fault"]
    cluster.ssh("w1", "ip link delete lan")
    eventually(lambda: "10.215.9.0/24 via 10.215.1.1 dev lan" in network_of(cluster), "the drift is repaired", 60)
    assert "mtu 1400" in (lan := cluster.ssh("w1", "ip address show lan")) and "fd00:215::7/64" in lan
    assert "10.215.3.7/24" in network_of(cluster)

    cluster.configure(devices={"w1": WORKER})
    cluster.up()
    assert ("10.215." in network_of(cluster), network_of(cluster).count("\n")) == (False, before.count("\n"))


def test_a_link_that_cuts_the_node_off_is_rolled_back_also_by_a_power_cut(cluster):
    cluster.configure(devices={"w1": WORKER | {"links": {"hole": {"bridge": {}, "address": f"{NET}.2/30"}}}})
    assert "w1: the settings were rolled back, since no workstation could reach" in cluster.up(fails=True)
    assert "hole" not in network_of(cluster)
    cut_power_during(cluster, lambda network: "hole" in network)
    assert "hole" not in network_of(cluster)


def test_a_workers_address_and_gateway_change_in_place(cluster):
    workload.start_service(cluster)
    booted = boot_ids(cluster)["w1"]
    cluster.configure(devices={"w1": WORKER | {"address": f"{NET}.77/24"}})
    assert f'to "{NET}.77/24" (restarts the kubelet and kube-proxy)' in cluster.preview()
    cluster.up()
    node = cluster.nodes()["w1"]["status"]
    assert (node["addresses"][0]["address"], node["nodeInfo"]["bootID"]) == (f"{NET}.77", booted)
    eventually(lambda: workload.service_answers(cluster), "pods reach each other", 180)
    assert cluster.changes() == {}

    # The lab's own checks refuse these, so they go to the node as the stack would send them.
    def put(**management):
        request = json.dumps({"format": 1, "management": {"address": f"{NET}.77/24"} | management})
        cluster.ssh("w1", f"echo '{request}' | setsid ctl settings put >/tmp/said 2>&1 &")

    def rolled_back(cause):
        said = eventually(lambda: "ctl: " in (text := cluster.at_console("w1", "cat /tmp/said")) and text, "it ends")
        assert f"rolled back, since {cause}" in said
        assert (f"{NET}.77/24" in network_of(cluster), "default" in network_of(cluster)) == (True, False)

    put(gateway=f"{NET}.250")
    rolled_back(f"the gateway {NET}.250 does not answer")
    put(address="10.215.4.7/24")
    rolled_back("no workstation could reach")
    put(gateway=f"{NET}.1")
    eventually(lambda: "default" in network_of(cluster), "the trial has begun", interval=0.1)
    power_cycle(cluster, "w1")
    eventually_runs(cluster, VERSION, cp1="A", w1="A")
    assert "default" not in network_of(cluster)
    put(gateway=f"{NET}.1")
    eventually(lambda: not cluster.attempt("monok8s", "ssh", "w1", "--", "ctl settings confirm").returncode, "it asks")
    eventually(lambda: "in force" in cluster.ssh("w1", "cat /tmp/said"), "it ends")
    assert f"default via {NET}.1" in network_of(cluster)

    cluster.configure(devices={"w1": WORKER | {"address": f"{NET}.78/24"}})
    cut_power_during(cluster, lambda network: f"{NET}.78" in network)
    eventually_runs(cluster, VERSION, cp1="A", w1="A")
    assert f"{NET}.77/24" in network_of(cluster)


def test_kube_proxy_changes_its_mode_and_workers_follow_a_new_endpoint(cluster):
    def modes():
        return {cluster.ssh(name, "busybox wget -qO- 127.0.0.1:10249/proxyMode || true") for name in ("cp1", "w1")}

    def users_of(address):
        places = ("daemonsets,deployments,configmaps", "--all-namespaces")
        objects = [each["metadata"]["name"] for each in cluster.get(*places)["items"] if address in json.dumps(each)]
        return {*objects, *["w1"] * (address in cluster.ssh("w1", "grep server: /etc/kubernetes/kubelet.conf"))}

    workload.start_service(cluster)
    cluster.configure(cluster={"kubeProxy": {"mode": "nftables"}, "virtualIP": f"{NET}.100"})
    assert f"to {NET}.100:6443, and the control planes hold {NET}.100" in cluster.preview()
    cluster.up()
    eventually(lambda: modes() == {"nftables"} and workload.service_answers(cluster), "both have the mode")
    ours = {"w1", "kube-proxy", "cluster-info", "kubeadm-config", "monok8s-agent", "monok8s-controller"}
    assert ours <= users_of(f"{NET}.100")

    cluster.configure(cluster={"kubeProxy": None, "virtualIP": None})
    cluster.up()
    eventually(lambda: modes() == {"iptables"} and workload.service_answers(cluster), "both have the default")
    assert f"{NET}.100" not in cluster.ssh("cp1", "ip address")
    # The certificate keeps the name.
    assert users_of(f"{NET}.100") == {"kubeadm-config"}


def test_links_a_volume_the_endpoint_and_kube_proxys_mode_last_through_an_upgrade(cluster):
    def in_force():
        mode = cluster.ssh("w1", "busybox wget -qO- 127.0.0.1:10249/proxyMode || true")
        kept = cluster.ssh("w1", "cat /var/mnt/media/kept; grep server: /etc/kubernetes/kubelet.conf")
        return mode, kept.split(), "10.215.1.7/24" in network_of(cluster)

    cluster.run("monok8s", "lab", "add-disk", "w1", "BLANK")
    power_cycle(cluster, "w1")
    eventually_runs(cluster, VERSION, cp1="A", w1="A")
    own = {"links": {"lan": {"bridge": {}, "address": "10.215.1.7/24"}}, "volumes": {"media": {"disk": "BLANK"}}}
    shared = {"kubeProxy": {"mode": "nftables"}, "virtualIP": f"{NET}.100"}
    cluster.configure(cluster=shared, devices={"w1": WORKER | own})
    cluster.up()
    cluster.ssh("w1", "echo precious >/var/mnt/media/kept")
    wanted = ("nftables", ["precious", "server:", f"https://{NET}.100:6443"], True)
    eventually(lambda: in_force() == wanted, "all is in force", 60)

    cluster.configure(version="1.34.3", upgrade={"flashProfile": "fast"})
    cluster.up()
    eventually_runs(cluster, "v1.34.3", cp1="B", w1="B")
    assert (in_force(), cluster.changes()) == (wanted, {})
    workload.start_service(cluster)


def test_one_node_with_no_endpoint_grows_to_three(lone_cluster):
    cluster, address = lone_cluster, formed.LONE.subnet.replace(".0/24", ".100")
    booted = boot_ids(cluster)["cp1"]
    with in_use(cluster, "a virtual IP and two more control planes"):
        cluster.configure(cluster={"virtualIP": address}, devices={"cp2": PLANE, "cp3": PLANE})
        cluster.up()
    eventually_runs(cluster, VERSION, cp1="A", cp2="A", cp3="A")
    assert (boot_ids(cluster)["cp1"], cluster.changes()) == (booted, {})
    with in_use(cluster, "the first control plane loses its power") as client:
        cluster.run("monok8s", "lab", "power-off", "cp1")
    assert client.endpoint == f"{address}:6443"


@pytest.fixture(scope="module")
def dual_stack(tmp_path_factory):
    yield from workstations.lab(tmp_path_factory, "ipv6", formed.VERSION)


def test_a_pod_reaches_another_nodes_pod_and_a_service_over_ipv6(dual_stack):
    dual_stack.configure(cluster={"podSubnet6": "fd00:10:244::/56", "serviceSubnet6": "fd00:10:96::/112"})
    dual_stack.make("up")
    workload.start_service(dual_stack)
    spec = {"selector": {"app": "server"}, "ports": [{"port": 80}], "ipFamilies": ["IPv6"]}
    apply(dual_stack, {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "six"}, "spec": spec})
    pod = dual_stack.get("pod", "server")["status"]["podIPs"][1]["ip"]
    service = dual_stack.get("service", "six")["spec"]["clusterIP"]
    assert (pod.startswith("fd00:10:244:"), service.startswith("fd00:10:96:")) == (True, True)
    for host in (f"[{pod}]", f"[{service}]", "six.default.svc.cluster.local"):
        fetch = ("kubectl", "exec", "client", "--", "busybox", "wget", "-qO-", "-T2", f"http://{host}/hostname")
        eventually(lambda fetch=fetch: dual_stack.attempt(*fetch).stdout.strip() == "server", f"{host} answers", 60)
