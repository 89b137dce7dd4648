"""What an administrator does by hand to a lab cluster's control plane, around a backup."""

import base64
import json
import re
import secrets

import yaml

from monok8s.etcd.rules import encryption
from support.lab.workstation import eventually

ETCDCTL = "cd /etc/kubernetes && etcdctl --cacert=pki/etcd/ca.crt --cert=pki/etcd/server.crt --key=pki/etcd/server.key"
_KEY = "/etc/kubernetes/pki/encryption.yaml"
_API_SERVER = "/etc/kubernetes/manifests/kube-apiserver.yaml"
# What a slot does when it fails its check.
MARK_B_BAD = """
from monok8s.boot import disk
from monok8s.base import paths
from monok8s.boot.rules import bootstate
from monok8s.model.slot import Slot
with disk.opened(paths.DISK) as opened:
    opened.write_record(bootstate.BAD[Slot.B], bootstate.bad_mark(Slot.B))
"""


def power_cycle(workstation, *devices):
    for power in ("power-off", "power-on"):
        for device in devices:
            workstation.run("monok8s", "lab", power, device)


def blank(workstation, *devices):
    """As if each had got a new disk. Returns once their installers answer."""
    for device in devices:
        workstation.run("monok8s", "lab", "power-off", device)
        workstation.beside_disk(device, "flock", "/disk/disk.img", "truncate", "-s0", "/disk/disk.img")
        workstation.run("monok8s", "lab", "power-on", device)
    listens = "grep -q ':0016 0*:0000 0A' /proc/net/tcp && echo yes"
    eventually(lambda: all(workstation.at_console(device, listens) for device in devices), "the installers answer")


def snapshots(workstation, cause):
    """Oldest first. The list has a snapshot twice once a worker holds its copy."""
    return list(dict.fromkeys(re.findall(rf"\S+-{cause}-\S+", workstation.run("monok8s", "backup", "--list"))))


def write(workstation, name):
    """Makes a ConfigMap, and returns etcd's revision."""
    made = workstation.run("kubectl", "create", "configmap", name, "--output=json")
    return int(json.loads(made)["metadata"]["resourceVersion"])


def written(workstation):
    listed = eventually(lambda: workstation.get("configmaps"), "the API answers")["items"]
    return {item["metadata"]["name"] for item in listed} - {"kube-root-ca.crt"}


def encrypt_a_secret(workstation, *planes):
    """With a key of the user's own, in front of the cluster's. Only the manifests name its file."""
    key = {"name": "key1", "secret": base64.b64encode(secrets.token_bytes(32)).decode()}
    own = yaml.safe_load(workstation.ssh(planes[0], f"cat {encryption.FILE}"))
    own["resources"][0]["providers"].insert(0, {"aescbc": {"keys": [key]}})
    edit = f"sed 's|={encryption.FILE}|={_KEY}|' {_API_SERVER} >/etc/kubernetes/.edited"
    for plane in planes:
        line = f"cat >{_KEY} && {edit} && mv /etc/kubernetes/.edited {_API_SERVER}"
        workstation.run("monok8s", "ssh", plane, "--", line, stdin=yaml.safe_dump(own))
    eventually(lambda: all(encrypts(workstation, plane) for plane in planes), "each API server has the key")
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "kept"}, "stringData": {"word": "precious"}}
    apply = ("kubectl", "apply", "--filename=-", "--request-timeout=10s")
    eventually(lambda: not workstation.attempt(*apply, stdin=json.dumps(secret)).returncode, "the Secret is stored")
    workstation.ssh(planes[0], f"{ETCDCTL} get /registry/secrets/default/kept | grep -aq k8s:enc:aescbc")


def encrypts(workstation, plane):
    return bool(workstation.at_console(plane, f"pgrep --full '^kube-apiserver .*--encryption-provider-config={_KEY}'"))


def secret_word(workstation):
    return base64.b64decode(workstation.run("kubectl", "get", "secret", "kept", "--output=jsonpath={.data.word}"))


def plain_copy(workstation, folder="."):
    """snapshot.db and pki/, as from any kubeadm cluster."""
    save = f"{ETCDCTL} snapshot save /tmp/snapshot.db >&2 && tar -c pki -C /tmp snapshot.db"
    workstation.run("sh", "-c", 'monok8s ssh cp1 -- "$0" | tar -x -C "$1"', save, str(folder))


def holds(workstation, plane, word):
    """Whether the word is in a file of etcd, or in a new snapshot."""
    save = f"{ETCDCTL} snapshot save /tmp/new.db >/dev/null 2>&1"
    return bool(workstation.ssh(plane, f"{save} && {{ grep -rlaF {word} /var/lib/etcd /tmp/new.db; rm /tmp/new.db; }}"))
