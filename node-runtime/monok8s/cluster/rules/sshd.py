"""Builds the objects of `ctl create sshd`: the host's own sshd, run a second time with other keys and port."""

import base64
import re
from contextlib import suppress

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.model import names, workloads
from monok8s.model.workloads import Choices, Object

PORT = 2222
MAX_KEYS = 64 * 1024
_KEY = re.compile(r"(?:^|[ \t])((?:ssh|ecdsa|sk)-[-\w@.]{1,60})[ \t]+([A-Za-z0-9+/]+=*)(?=[ \t]|$)")
# The volume as the host sees it. The kubelet fills in the variable, and keeps the file as the ConfigMap has it.
_KEYS_ON_HOST = "/var/lib/kubelet/pods/$(POD_UID)/volumes/kubernetes.io~configmap/keys/authorized_keys"


def _is_key(kind: str, encoded: str) -> bool:
    """Whether this is an SSH public key: length-prefixed fields, the first of which repeats its kind."""
    with suppress(ValueError):
        blob, at, fields = base64.b64decode(encoded), 0, []
        while at < len(blob):
            start, at = at + 4, at + 4 + int.from_bytes(blob[at : at + 4])
            fields.append(blob[start:at])
        return at == len(blob) and len(fields) > 1 and fields[0] == kind.encode()
    return False


def authorized_keys(data: bytes, what: str) -> str:
    """Validates the file and returns its keys. A bad line is never quoted: it may be a secret."""
    if len(data) > MAX_KEYS:
        raise Failure(f"{what} is larger than {MAX_KEYS // 1024} KiB; give a file with fewer keys")
    text, keys = documents.as_text(data), []
    if "\0" in text:
        raise Failure(f"{what} has zero bytes, as UTF-16 without a byte order mark does; save it as UTF-8")
    if "PRIVATE KEY-----" in text or text.startswith("PuTTY-User-Key-File"):
        raise Failure(f"{what} holds a private key; give the .pub file that belongs to it")
    for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1):
        if not line or line.startswith("#"):
            continue
        if not any(_is_key(*found) for found in _KEY.findall(line)):
            fix = "write each key whole on one line, as in a .pub file (`ssh-keygen -i` converts other forms)"
            raise Failure(f"{what}, line {number} is not an OpenSSH public key; {fix}")
        keys.append(f"{line}\n")
    if not keys:
        raise Failure(f"{what} holds no key; add the line of a .pub file")
    return "".join(keys)


def objects(keys: str, port: int, node: str, manager: str, choices: Choices) -> list[Object]:
    """The ConfigMap and Deployment. sshd uses the host's configuration and host key, and writes nothing there."""
    options = {
        "AuthorizedKeysFile": _KEYS_ON_HOST,
        # The volume's own directory has mode 777, inside one that only root can enter.
        "StrictModes": "no",
        "AuthenticationMethods": "publickey",
        "PermitRootLogin": "prohibit-password",
        "PidFile": "none",
    }
    container = {
        "command": ["nsenter", "--target=1", "--mount", "--uts", "--ipc", "--net", "--root", "--wd"],
        "args": ["/usr/sbin/sshd", "-D", "-e", f"-p{port}", *(f"-o{name}={value}" for name, value in options.items())],
        "env": [workloads.field("POD_UID", "metadata.uid")],
        "ports": [{"name": "ssh", "containerPort": port}],
        "startupProbe": {"tcpSocket": {"port": "ssh"}, "periodSeconds": 1, "failureThreshold": 60},
        "securityContext": {"privileged": True},
        # The kubelet sets up only the volumes that a container mounts.
        "volumeMounts": [{"name": "keys", "mountPath": "/keys", "readOnly": True}],
    }
    metadata = workloads.metadata("sshd", manager, choices.namespace)
    pod: Object = {
        "hostPID": True,
        "automountServiceAccountToken": False,
        "tolerations": [{"operator": "Exists"}],
        "volumes": [{"name": "keys", "configMap": {"name": metadata["name"]}}],
    }
    if node:
        named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        pod["affinity"] = {"nodeAffinity": workloads.only_on(named)}
    else:
        pod["nodeSelector"] = {names.NODE_CONTROL_LABEL: "true"}
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"authorized_keys": keys}},
        workloads.workload("Deployment", "sshd", manager, choices, container, pod),
    ]
