"""The VPP pod: which ports it may have, the files that it starts from, and its DaemonSet."""

import hashlib
from collections.abc import Collection, Sequence
from xml.etree import ElementTree

from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.model import names, workloads
from monok8s.model.board import Board
from monok8s.model.hardware import Vpp, VppPort
from monok8s.model.release import Image, ReleaseInfo
from monok8s.model.workloads import Object

REPOSITORY = "localhost/monok8s/vpp"
# Each boot points it at its own slot's build.
LOCAL_IMAGE = f"{REPOSITORY}:local"
HOST_VIEW = "/host"
FILES = "/etc/vpp"
MAX_COMMANDS, MAX_COMMAND = 256, 512
_SOCKET = "/run/vpp/cli.sock"
_HUGEPAGES = "/hugepages"
# fmc undoes what /tmp/fmc.bin records before it applies anything, and DPDK reads its queues from that file.
_START = f"fmc -c {FILES}/ports.xml -p {FILES}/policy.xml -a && exec vpp -c {FILES}/startup.conf"


def settings(board: Board) -> Vpp:
    if not board.hardware.vpp:
        raise Failure(
            f"the board {board.name} boots with no port, core or hugepage set aside for VPP; "
            "flash a Mono Gateway as the board ./vpp/board, or see docs/how-to/run-vpp.md for a board of your own"
        )
    return board.hardware.vpp


def chosen(board: Board, ports: Sequence[str], management: Collection[str]) -> list[VppPort]:
    """Validates the requested ports, and returns them in the order in which DPDK numbers them."""
    for name in ports:
        if name in management:
            raise Failure(f"{name} is the management port, which VPP never takes; leave it out")
    offered = {port.name: port for port in settings(board).ports}
    for name in management:
        if name in offered:
            raise Failure(f"{board.name} gives {name} to VPP, so it cannot be the management port; use another")
    for name in ports:
        if name not in offered:
            raise Failure(f"{board.name} gives VPP no port {name[:40]!r}; choose from {', '.join(offered)}")
    return sorted({offered[name] for name in ports}, key=lambda port: port.mac)


def command(text: str) -> str:
    if len(text) > MAX_COMMAND or not text.strip() or not (text.isascii() and text.isprintable()):
        raise Failure(f"a command is not one line of 1 to {MAX_COMMAND} ASCII characters; give each as its own entry")
    return text.strip()


def _xml(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def _ports_xml(ports: Sequence[VppPort]) -> str:
    root = ElementTree.Element("cfgdata")
    engine = ElementTree.SubElement(ElementTree.SubElement(root, "config"), "engine", name="fm0")
    for port in ports:
        ElementTree.SubElement(engine, "port", type="MAC", number=str(port.mac), policy=f"mac{port.mac}")
    return _xml(root)


def _policy_xml(ports: Sequence[VppPort]) -> str:
    """fmc's policy. All of a port's frames go to one queue, so there is nothing to hash."""
    root = ElementTree.Element("netpcd", name="monok8s")
    for port in ports:
        distribution = ElementTree.SubElement(root, "distribution", name=f"all{port.mac}")
        # Where NXP's own policies put this MAC's queues.
        ElementTree.SubElement(distribution, "queue", count="1", base=hex(0x400 + 0x100 * port.mac))
    for port in ports:
        order = ElementTree.SubElement(ElementTree.SubElement(root, "policy", name=f"mac{port.mac}"), "dist_order")
        ElementTree.SubElement(order, "distributionref", name=f"all{port.mac}")
    return _xml(root)


def _startup_conf(vpp: Vpp) -> str:
    main, *workers = vpp.cores
    sections = {
        # Polling without a pause has driven an idle board into its thermal shutdown.
        "unix": ["nodaemon", f"cli-listen {_SOCKET}", f"startup-config {FILES}/commands", "poll-sleep-usec 100"],
        "cpu": [f"main-core {main}", *([f"corelist-workers {','.join(map(str, workers))}"] if workers else [])],
        "buffers": ["buffers-per-numa 8000"],
        "dpdk": ["no-pci", f"huge-dir {_HUGEPAGES}", "dev default { num-rx-queues 1 }"],
    }
    return "".join(
        f"{name} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n" for name, lines in sections.items()
    )


def files(vpp: Vpp, ports: Sequence[VppPort], commands: Sequence[str]) -> dict[str, str]:
    """The contents of the pod's /etc/vpp, by file name."""
    return {
        "ports.xml": _ports_xml(ports),
        "policy.xml": _policy_xml(ports),
        "startup.conf": _startup_conf(vpp),
        "commands": "".join(f"{command(line)}\n" for line in commands),
    }


def local_images(release: ReleaseInfo) -> list[Image]:
    own = [image for image in release.images.values() if image.name.startswith(f"{REPOSITORY}:")]
    return [replace(image, name=LOCAL_IMAGE) for image in own[:1]]


def _pod(vpp: Vpp, ports: Sequence[str], commands: Sequence[str], image: str) -> Object:
    seen = {"sys": "/sys", "release": "/usr/lib/monok8s", "config": "/opt/monok8s/config"}
    flags = [*(f"--port={port}" for port in ports), *(f"--command={command(line)}" for line in commands)]
    prepare = {
        "name": "prepare",
        "image": names.NODE_CONTROL_IMAGE,
        "imagePullPolicy": "Never",
        # The kubelet would expand $(NAME).
        "args": ["vpp", *(flag.replace("$", "$$") for flag in flags)],
        "env": [workloads.field("NODE_IP", "status.hostIP")],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "files", "mountPath": FILES},
            *({"name": name, "mountPath": HOST_VIEW + path, "readOnly": True} for name, path in seen.items()),
        ],
    }
    hugepages = {"hugepages-2Mi": f"{2 * vpp.hugepages}Mi"}
    mounts = {"files": FILES, "hugepages": _HUGEPAGES, "run": "/run/vpp", "fmc": "/tmp"}
    main = {
        "name": "vpp",
        "image": image or LOCAL_IMAGE,
        "imagePullPolicy": "IfNotPresent" if image else "Never",
        "command": ["sh", "-c", _START],
        "securityContext": {"privileged": True},
        "resources": {"requests": {"memory": "1Gi"} | hugepages, "limits": hugepages},
        "readinessProbe": {"exec": {"command": ["vppctl", "-s", _SOCKET, "show", "version"]}, "timeoutSeconds": 5},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in mounts.items()],
    }
    # fmc's record must last as long as what it did to the hardware: through a new pod, and not through a boot.
    kept = {"run": "/run/vpp", "fmc": "/run/monok8s/fmc"}
    return {
        "hostNetwork": True,
        "automountServiceAccountToken": False,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "initContainers": [prepare],
        "containers": [main],
        "volumes": [
            {"name": "files", "emptyDir": {}},
            {"name": "hugepages", "emptyDir": {"medium": "HugePages"}},
            *({"name": name, "hostPath": {"path": path, "type": "Directory"}} for name, path in seen.items()),
            *({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}} for name, path in kept.items()),
        ],
    }


def daemon_set(
    node: str,
    vpp: Vpp,
    ports: Sequence[str],
    commands: Sequence[str] = (),
    *,
    image: str = "",
    manager: str,
    namespace: str = names.NAMESPACE,
) -> Object:
    """The DaemonSet for one node. Without ports it selects no node, which is how a stack turns VPP off."""
    # A label holds 63 characters, and a node's name 253.
    instance = node if len(node) <= 48 else hashlib.sha256(node.encode()).hexdigest()[:16]
    selector = {"app.kubernetes.io/name": "monok8s-vpp", "app.kubernetes.io/instance": instance}
    labels = selector | workloads.labels("vpp", manager)
    named = [{"key": "metadata.name", "operator": way, "values": [node]} for way in ("In", "NotIn")]
    affinity = {"nodeAffinity": workloads.only_on({"matchFields": named[:1] if ports else named})}
    pod = _pod(vpp, ports, commands, image) | {"affinity": affinity}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": f"monok8s-vpp-{instance}", "namespace": namespace, "labels": labels},
        "spec": {"selector": {"matchLabels": selector}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    }
