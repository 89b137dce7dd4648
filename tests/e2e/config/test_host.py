"""Files, services, search domains, registries and the proxy, on running nodes."""

import base64
import json
import re

import pytest
import yaml

from support.build import mirror
from support.lab import registry
from support.lab.cluster import apply, boot_ids, eventually_runs, system_pods
from support.lab.workstation import eventually, is_ready

pytestmark = pytest.mark.full
PASSWORD, PROXY_PASSWORD = 'it\'s "$ecret" #1', "pr0xyword:@/ 2"
WORKER = {"role": "worker", "board": "lab"}
WORDS = "$(reboot) 'a b'"
ECHO = '#!/bin/sh\necho "$1 $GREETING $(cat /etc/motd)" > /run/said\nexec sleep inf\n'


def said(cluster):
    return cluster.ssh("w1", "cat /run/said; grep search /etc/resolv.conf").splitlines()


def containers(cluster):
    return {each["containerID"] for pod in system_pods(cluster) for each in pod["status"]["containerStatuses"]}


def test_the_hosts_settings_need_no_reboot_survive_one_and_an_upgrade_and_are_undone(cluster):
    state = "cat /etc/motd /etc/issue /etc/resolv.conf; ls /etc/init.d; pgrep -c -x sleep; true"
    before, booted = cluster.ssh("w1", state), boot_ids(cluster)
    (cluster.checkout / "echo.sh").write_text(ECHO)
    service = {"command": ["/etc/own/echo", WORDS], "env": {"GREETING": "hello"}, "restartOn": ["/etc/motd"]}
    own = {"files": {"/etc/own/echo": {"path": "./echo.sh", "mode": "0755"}}, "services": {"echo": service}}
    host = {"files": {"/etc/motd": {"content": "one\n"}, "/etc/issue": {"content": "ours\n"}}}
    cluster.configure(cluster={"host": host, "searchDomains": ["site.test"]}, devices={"w1": WORKER | {"host": own}})
    preview = cluster.preview()
    assert re.search(r"w1: host.services.echo.command: unset to .* \(starts the service echo\)", preview)
    assert 'cp1: searchDomains: unset to ["site.test"]' in preview and "cp1: host.services" not in preview
    cluster.up()
    assert said(cluster) == [f"{WORDS} hello one", "search site.test"]
    assert cluster.ssh("cp1", "cat /etc/issue") == "ours"
    assert (boot_ids(cluster), cluster.changes()) == (booted, {})
    assert str(cluster.checkout / "echo.sh") not in cluster.run("pulumi", "stack", "export", "--show-secrets")

    host["files"]["/etc/motd"] = {"content": "two\n"}
    cluster.configure(cluster={"host": host})
    assert "w1: host.services.echo: /etc/motd changes (restarts the service echo)" in cluster.up()
    wanted = [f"{WORDS} hello two", "search site.test"]
    assert said(cluster) == wanted
    cluster.ssh("w1", "rm /run/said /etc/issue; rc-service host-echo stop")
    eventually(lambda: cluster.at_console("w1", "cat /run/said /etc/issue").endswith("two\nours"), "it is repaired", 90)

    broken = {"services": {"bad": {"command": ["/usr/bin/sleep", "--nonsense"]}}}
    refused = cluster.attempt("monok8s", "ssh", "w1", "--", "ctl settings apply -", stdin=json.dumps({"host": broken}))
    assert re.search(r"rolled back, since the service bad exits.*sleep --help", refused.stderr)
    assert said(cluster) == wanted

    cluster.configure(version="1.34.3")
    cluster.up()
    eventually_runs(cluster, "v1.34.3", cp1="B", w1="B")
    assert said(cluster) == wanted

    cluster.configure(cluster={"host": None, "searchDomains": None}, devices={"w1": WORKER})
    assert "(stops the service echo)" in cluster.up()
    assert cluster.ssh("w1", state) == before


def pulls(cluster, name, image):
    """Returns why the pod's image is not pulled, or nothing once the pod runs."""
    container = {"name": name, "image": image, "imagePullPolicy": "Always", "command": ["/busybox", "sleep", "inf"]}
    spec = {"nodeName": "w1", "terminationGracePeriodSeconds": 0, "containers": [container]}
    apply(cluster, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})

    def outcome():
        pod = cluster.get("pod", name)
        waiting = pod["status"].get("containerStatuses", [{}])[0].get("state", {}).get("waiting", {})
        return [""] if is_ready(pod) else [waiting["message"]] if "message" in waiting else None

    return eventually(outcome, "the pull has ended", 120)[0]


def test_images_come_through_a_mirror_with_a_ca_and_a_password_and_through_a_proxy(cluster, tmp_path):
    bridge, far = cluster.ssh("w1", "echo $SSH_CLIENT").split()[0], registry.BEHIND_PROXY
    busybox = base64.b64decode(cluster.ssh("w1", "busybox base64 /usr/bin/busybox"))
    running = containers(cluster)
    with (
        registry.serving(bridge, "puller", PASSWORD, tmp_path) as server,
        registry.proxy_to(server, "proxied", PROXY_PASSWORD) as proxy,
    ):
        for path in ("cache/team/tool:1", "team/other:1"):
            server.content.add_image(f"r/{path}", {"amd64": mirror.small_image("amd64", {"busybox": busybox})})
        (cluster.checkout / "ca.pem").write_text(server.certificate)
        known = {"origin.invalid": {"mirrors": [f"https://{server.name}/cache"]}, server.name: {"ca": "./ca.pem"}}
        cluster.configure(devices={"w1": WORKER | {"registries": known}})
        assert "(restarts the container runtime, and no pod)" in cluster.up()
        assert "no basic auth credentials" in pulls(cluster, "refused", f"{server.name}/team/other:1")

        set_secret, clean = ("pulumi", "config", "set", "--secret"), cluster.stack_file.read_text()
        cluster.run(*set_secret, "--path", f'registryCredentials["{server.name}"].password', stdin=PASSWORD)
        assert "ends a project's name at the colon" in cluster.logged("pulumi", "preview", fails=True)
        cluster.stack_file.write_text(clean)
        logins = {name: {"username": "puller", "password": PASSWORD} for name in (server.name, far)}
        cluster.run(*set_secret, "registryCredentials", stdin=yaml.safe_dump(logins))
        for key, value in (("username", "proxied"), ("password", PROXY_PASSWORD)):
            cluster.run(*set_secret, "--path", f"proxyCredentials.{key}", stdin=value)
        cluster.configure(cluster={"proxy": {"https": proxy, "noProxy": [bridge]}})
        cluster.up()
        assert pulls(cluster, "mirrored", "origin.invalid/team/tool:1") == ""
        assert "unknown authority" in pulls(cluster, "untrusted", f"{far}/team/other:1")
        cluster.configure(cluster={"host": {"caCertificates": ["./ca.pem"]}})
        cluster.up()
        assert pulls(cluster, "proxied", f"{far}/team/other:1") == ""
        assert containers(cluster) == running
        assert "PROXY" not in cluster.run("kubectl", "exec", "proxied", "--", "/busybox", "env")

        shown = [cluster.run("pulumi", "stack", "export"), cluster.stack_file.read_text()]
        shown.append(cluster.ssh("w1", "ctl status; ctl settings show; cat /var/log/monok8s/*.log; ps axww"))
        shown.append(cluster.run("kubectl", "get", "events", "--output=yaml"))
        assert [text for text in (*shown, *cluster.transcript) if "$ecret" in text or "pr0xyword" in text] == []

        cluster.run("kubectl", "delete", "pods", "--all")
        cluster.run("monok8s", "reboot", "w1")
        assert pulls(cluster, "mirrored", "origin.invalid/team/tool:1") == ""
        assert pulls(cluster, "proxied", f"{far}/team/other:1") == ""

        for key in ("registryCredentials", "proxyCredentials"):
            cluster.run("pulumi", "config", "rm", key)
        cluster.configure(cluster={"proxy": None, "host": None}, devices={"w1": WORKER})
        cluster.up()
        assert "lookup far.invalid" in pulls(cluster, "direct", f"{far}/team/other:1")
        assert "unknown authority" in pulls(cluster, "unknown", f"{server.name}/team/other:1")
    assert cluster.ssh("w1", "grep -rlE '[$]ecret|pr0xyword' /etc /run/monok8s /var/lib/monok8s /data/copies; :") == ""
