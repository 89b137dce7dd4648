"""Lays out the part of a root that depends on the Kubernetes version: cluster.py PARTS OUT"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import closure
import oci

LISTING = "images.json"


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def reported_version(*command: str | Path) -> str:
    return str(re.findall(r"\d+\.\d+\.\d+", output(*command))[0])


def install(programs: list[Path], directory: Path) -> None:
    """Copies programs. One that is a link stays a link, and brings the file beside it that it names."""
    directory.mkdir(parents=True, exist_ok=True)
    for program in {*programs, *(program.resolve() for program in programs)}:
        shutil.copy(program, directory, follow_symlinks=False)


def pack(name: str, binaries: list[Path], folder: str, extras: list[Path], out: Path) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        closure.copy([*extras, *(library for binary in binaries for library in closure.libraries(binary))], tree)
        (tree / "tmp").mkdir()
        (tree / "tmp").chmod(0o1777)
        install(binaries, tree / folder)
        entrypoint = Path("/", folder, binaries[0].name)
        if binaries[0].name != "pause":
            # Finds a missing library now, and not on a node.
            output("chroot", tree, entrypoint, "--version")
        return oci.pack(tree, name, str(entrypoint), output("dpkg", "--print-architecture"), out)


def main(parts: Path, out: Path) -> None:
    kubernetes, etcd, coredns = parts / "kubernetes", parts / "etcd", parts / "coredns/coredns"
    kubeadm = kubernetes / "kubeadm"
    version = output(kubeadm, "version", "-o", "short")
    # The kubeadm that ships is the one that knows which names it will ask for.
    expected = output(kubeadm, "config", "images", "list", "--kubernetes-version", version).split()
    names = {name.rpartition(":")[0].rpartition("/")[2]: name for name in expected}
    for part, tag in (
        ("etcd", reported_version(etcd / "etcd", "--version") + "-0"),
        ("coredns", "v" + reported_version(coredns, "-version")),
    ):
        names[part] = f"{names[part].rpartition(':')[0]}:{tag}"

    sbin = Path("/usr/sbin")
    firewall = [*sbin.glob("ip*tables"), *sbin.glob("ip*tables-save"), *sbin.glob("ip*tables-restore"), sbin / "nft"]
    firewall += [*Path("/usr/lib").glob("*/xtables"), Path("/etc/protocols")]
    certificates = [Path("/etc/ssl/certs/ca-certificates.crt")]
    programs = "usr/local/bin"
    # Components that are one file share one image, which a node then stores and maps once. kubeadm gives each its
    # command.
    by_file: dict[Path, list[str]] = {}
    for part in ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"):
        by_file.setdefault((kubernetes / part).resolve(), []).append(part)
    images: dict[str, dict[str, str]] = {}
    for sharing in by_file.values():
        extras = firewall if "kube-proxy" in sharing else []
        image = pack(names[sharing[0]], [kubernetes / part for part in sharing], programs, extras, out)
        images |= {part: image | {"name": names[part]} for part in sharing}
    images["etcd"] = pack(names["etcd"], [etcd / "etcd", etcd / "etcdctl", etcd / "etcdutl"], programs, [], out)
    images["coredns"] = pack(names["coredns"], [coredns], ".", certificates, out)
    images["pause"] = pack(names["pause"], [parts / "pause/pause"], ".", [], out)
    if unbuilt := names.keys() - images.keys():
        sys.exit(f"kubeadm {version} needs images that this build does not make: {', '.join(sorted(unbuilt))}")

    on_host = [kubeadm, kubernetes / "kubelet", kubernetes / "kubectl", etcd / "etcdctl", etcd / "etcdutl"]
    install(on_host, out / programs)
    (out / LISTING).write_text(json.dumps(images))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
