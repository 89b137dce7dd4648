"""docs/tutorial/first-application.md, and what else its cluster can show. The tests run in this order."""

import re
import time

import pytest

from support import runbook
from support.lab.cluster import apply, boot_ids
from support.lab.restores import power_cycle
from support.lab.visitor import page, visiting
from support.lab.workload import pod_on
from support.lab.workstation import alarms, eventually, is_ready, lab

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]
LAB = {"role": "worker", "board": "lab"}


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "tutorial", "1.36.8")


def follow(workstation, heading):
    script = runbook.commands("tutorial/first-application.md", heading)
    return workstation.logged("bash", "-ec", script.replace("pulumi up", "pulumi up --yes --non-interactive"))


def output(workstation, name):
    return workstation.run("pulumi", "stack", "output", name).strip()


def deployment(name, image, *command, replicas=1, **more):
    labels = {"app": name}
    container = {"name": "c", "image": image, "command": ["/busybox", *command]} | more
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    pod = {"containers": [container], "terminationGracePeriodSeconds": 3}
    pod["topologySpreadConstraints"] = [spread | {"labelSelector": {"matchLabels": labels}}]
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def rolled_out(workstation, what):
    workstation.run("kubectl", "rollout", "status", "--timeout=300s", what)


def test_the_add_ons_come_with_one_update(workstation):
    workstation.make("up")
    said = follow(workstation, "2. Turn the add-ons on")
    assert "The add-on storage brings the StorageClass local-path" in said
    assert re.search(r"Upgraded to v1.36.8\+\w+ in .*: cp1 took .*, w1 took ", said)
    assert re.search(r"^w1 +\d+m ", said, re.MULTILINE)
    assert (alarms(said), workstation.changes()) == ([], {})


def test_the_application_answers_at_its_address_and_through_the_ingress(workstation):
    booted = boot_ids(workstation)
    follow(workstation, "3. Build an image")
    assert "localhost/shop:1 is loaded on cp1, w1, with no restart" in follow(workstation, "4. Declare the application")
    direct, through_ingress = follow(workstation, "5. Visit it").splitlines()
    assert direct == through_ingress and "UTC" in direct
    assert page(output(workstation, "ingress"), "/data/opened", host="other.test", timeout=5) is None
    workstation.opened = direct
    assert (boot_ids(workstation), workstation.changes()) == (booted, {})


def test_a_second_version_sends_only_its_new_layer(workstation):
    booted = boot_ids(workstation)
    said = follow(workstation, "6. Ship a second version")
    assert re.search(r"w1 has localhost/shop:2: sent 0.0 of its [12]\.\d MiB", said)
    eventually(lambda: page(output(workstation, "shop"), "/version") == "2", "only the new version answers", 20)
    pinned = workstation.ssh("w1", "ctr -n k8s.io images list | grep monok8s/loaded: | grep -c pinned=pinned")
    assert (pinned, boot_ids(workstation)) == ("1", booted)


def test_an_image_that_is_loaded_by_hand_runs_on_both_nodes(workstation):
    probe = {"readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 1}}
    probe["lifecycle"] = {"preStop": {"sleep": {"seconds": 2}}}
    web = deployment("web", "localhost/shop:2", "httpd", "-f", "-h", "/www", replicas=2, **probe)
    web["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 2}}
    apply(workstation, web)
    rolled_out(workstation, "deployment/web")
    (workstation.checkout / "shop/version").write_text("3\n")
    workstation.run("docker", "build", "--quiet", "--tag=localhost/web:3", "shop")
    began = time.monotonic()
    assert "localhost/web:3 is on cp1, w1" in workstation.logged("monok8s", "image", "load", "localhost/web:3")
    loaded = time.monotonic()
    workstation.run("kubectl", "set", "image", "deployment/web", "c=localhost/web:3")
    rolled_out(workstation, "deployment/web")
    print(f"\na second version: loaded in {loaded - began:.1f} s, running after {time.monotonic() - began:.1f} s")
    assert re.search(r"localhost/web:3 +\w{12} +image load +cp1, w1", workstation.run("monok8s", "image", "list"))


def test_a_horizontal_pod_autoscaler_scales(workstation):
    resources = {"requests": {"cpu": "10m"}, "limits": {"cpu": "50m"}}
    apply(workstation, deployment("busy", "localhost/web:3", "sh", "-c", "while :; do :; done", resources=resources))
    workstation.run("kubectl", "autoscale", "deployment/busy", "--min=1", "--max=2")
    eventually(lambda: workstation.get("deployment/busy")["spec"]["replicas"] == 2, "it has scaled")
    workstation.run("kubectl", "delete", "deployment/busy", "hpa/busy")


def test_the_data_survives_an_upgrade_under_a_network_policy(workstation):
    workstation.run("kubectl", "expose", "deployment/web", "--type=LoadBalancer", "--port=80")
    workstation.run("kubectl", "create", "pdb", "web", "--selector=app=web", "--min-available=1")
    only_web = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "ingress": [{"ports": [{"port": 80}]}]}
    head = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "only-web"}}
    apply(workstation, head | {"spec": only_web})
    addresses = eventually(
        lambda: workstation.get("service/web")["status"]["loadBalancer"].get("ingress"), "it has one"
    )
    workstation.web = addresses[0]["ip"]
    with visiting(workstation.web, "/version", "two replicas through an upgrade"):
        said = follow(workstation, "7. Upgrade Kubernetes")
    assert workstation.opened in said
    assert re.search(r"w1: Staging \d+%, [\d.]+ of \d+ MiB .*, writing rootfs", said)
    assert "will reboot" not in said.rpartition("Diagnostics:")[2]


def test_the_address_moves_and_the_data_survives_a_power_cut(workstation):
    workstation.run("kubectl", "rollout", "restart", "deployment/web")
    rolled_out(workstation, "deployment/web")

    def places():
        return sorted(pod["spec"]["nodeName"] for pod in workstation.get("pods", "--selector=app=web")["items"])

    # The new pods are spread only among the old ones.
    while eventually(lambda: len(found := places()) == 2 and found, "the old pods are gone") != ["cp1", "w1"]:
        workstation.run(
            "kubectl", "delete", workstation.run("kubectl", "get", "pods", "-lapp=web", "-oname").split()[0]
        )
    rolled_out(workstation, "deployment/web")
    statuses = [each["status"] for each in workstation.get("servicel2statuses", "--all-namespaces")["items"]]
    (holder,) = (status["node"] for status in statuses if status["serviceName"] == "web")
    with visiting(workstation.web, "/version", f"two replicas through a power cut of {holder}"):
        workstation.run("monok8s", "lab", "power-off", holder)
        time.sleep(2)
    workstation.run("monok8s", "lab", "power-on", holder)
    eventually(lambda: workstation.device_status(holder).get("bootstrapped"), "it is back")
    shop = output(workstation, "shop")
    if (keeper := workstation.get("pods", "--selector=app=shop")["items"][0]["spec"]["nodeName"]) != holder:
        power_cycle(workstation, keeper)
    eventually(lambda: page(shop, "/data/opened") == workstation.opened, "the shop is back with its data")


def test_a_node_that_joins_later_gets_both_kinds_of_image(workstation):
    workstation.run("docker", "rmi", "localhost/web:3")
    eventually(lambda: all(map(is_ready, workstation.nodes().values())), "all are Ready")
    workstation.configure(devices={"w2": LAB})
    workstation.up()
    listed = workstation.run("monok8s", "image", "list")
    assert re.findall(r"(?m)^(localhost/\S+) .* cp1, w1, w2$", listed) == ["localhost/shop:2", "localhost/web:3"]
    assert workstation.ssh("w2", "ctr -n k8s.io run --rm localhost/web:3 t /busybox cat /www/version") == "3"
    workstation.configure(devices={"w2": None})
    workstation.up()


def test_a_volume_goes_with_its_claim(workstation):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    pod = pod_on("w1", "user", "busybox", "touch", "/v/written")
    pod["spec"] |= {
        "restartPolicy": "Never",
        "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "brief"}}],
    }
    # The scheduler chooses the volume's node, and a pod with nodeName never meets it.
    pod["spec"]["nodeSelector"] = {"kubernetes.io/hostname": pod["spec"].pop("nodeName")}
    pod["spec"]["containers"][0] |= {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    pod["spec"]["securityContext"] = {"runAsUser": 1234}
    apply(
        workstation,
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "brief"}, "spec": claim},
        pod,
    )
    written = "ls /data/local-path/*_brief/written 2>/dev/null; true"
    eventually(lambda: workstation.ssh("w1", written), "the pod has written", 90)
    workstation.run("kubectl", "delete", "pod/user", "pvc/brief")
    eventually(lambda: not workstation.ssh("w1", written), "the directory is gone", 90)


def test_turning_the_add_ons_off_keeps_the_volumes_data(workstation):
    # They stay in the release, so no node reboots.
    workstation.configure(image={"addons": ["ingress", "loadBalancer", "metrics", "storage"]})
    on, booted = workstation.stack_file.read_text(), boot_ids(workstation)
    workstation.configure(cluster={"addons": {"ingress": True}})
    assert "The add-on storage is removed. Its volumes keep their data" in workstation.up()
    own = workstation.nodes()["w1"]["status"]["addresses"][0]["address"]
    eventually(lambda: page(own, "/data/opened", host="shop.test") == workstation.opened, "a node serves port 80", 30)
    workstation.configure(cluster={"addons": None})
    workstation.up()
    assert workstation.get("clusterroles,storageclasses,crds,apiservices", "-lmonok8s.io/addon")["items"] == []
    assert workstation.get("service/web")["status"]["loadBalancer"]["ingress"][0]["ip"] == workstation.web
    workstation.run("kubectl", "delete", "pods", "--selector=app=shop")
    rolled_out(workstation, "deployment/shop")
    read = ("kubectl", "exec", "deployment/shop", "--", "/busybox", "cat", "/www/data/opened")
    assert (workstation.run(*read).strip(), boot_ids(workstation)) == (workstation.opened, booted)

    workstation.stack_file.write_text(on)
    workstation.up()
    eventually(lambda: page(workstation.web, "/version") == "3", "the address answers again", 60)
