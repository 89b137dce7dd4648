"""Assembles the parts into a release bundle: pack.py PARTS OUT

RELEASE, INPUTS, BOARD and FLAVOR come in the environment: Docker would bury an error under a command that held them.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import architecture
import archives
import boot
import cluster
import compress
import cpio
import loaders
import msgspec
import oci
import overlay
import sbom
import timestamps

from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s.model.board import Board
from monok8s.model.flavor import Flavor
from monok8s.model.release import Image, ReleaseInfo
from monok8s.release.rules.manifest import Attachment, Manifest, SecureBoot

SOURCE = Path(__file__).resolve().parents[1]
ADDON_LISTING = "addons.json"
SERVICES = ("sshd", "bootstrap")
# These come last in the initramfs, so that the compressed bytes before them are the same in every release.
PER_RELEASE = ("release", "verity")
# The root is read-only, so whatever is mounted on or looked for must already be there.
DIRECTORIES = (
    "data",
    "etc/cni",
    "etc/kubernetes",
    "opt/cni/bin",
    "opt/local-path-provisioner",
    "opt/monok8s/config",
    "usr/lib/modules",
    "usr/libexec/kubernetes/kubelet-plugins/volume/exec",
)


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def copy_source(source: Path, root: Path) -> None:
    for file in sorted(path for path in source.rglob("*") if path.is_file()):
        target = root / file.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copyfile(file, target)
        target.chmod(0o755 if file.read_bytes().startswith(b"#!") else 0o644)


def take_listing(file: Path) -> dict[str, dict[str, str]]:
    images: dict[str, dict[str, str]] = json.loads(file.read_text())
    file.unlink()
    return images


def fill_in(file: Path, **values: str) -> None:
    text = file.read_text()
    for name, value in values.items():
        text = text.replace(f"@{name}@", value)
    file.write_text(text)


def drop_unused_perl(root: Path) -> None:
    """keepalived's libraries bring Perl's modules, and never load one. A package that does depends on `perl`."""
    if "Package: perl" not in (root / "var/lib/dpkg/status").read_text().splitlines():
        for modules in (*root.glob("usr/share/perl"), *root.glob("usr/lib/*/perl")):
            shutil.rmtree(modules)


def set_up_debian(info: ReleaseInfo, root: Path) -> None:
    drop_unused_perl(root)
    shutil.move(root / "var/lib/dpkg/status", root / "usr/lib/monok8s/packages")
    shared_kernel = json.dumps(info.board.shared_kernel)
    fill_in(root / "etc/containerd/config.toml", PAUSE=info.images["pause"].name, SHARED_KERNEL=shared_kernel)


def set_up_alpine(info: ReleaseInfo, root: Path) -> None:
    shutil.copy(root / "usr/lib/apk/db/installed", root / "usr/lib/monok8s/packages")
    shutil.rmtree(root / "etc/containerd")
    (root / "etc/init.d/containerd").unlink()
    copy_source(SOURCE / "alpine", root)
    # Alpine's default sysctls include a strict reverse path filter, which drops pods' packets.
    for directory in ("etc", "usr/lib"):
        (root / directory / "sysctl.d/00-alpine.conf").unlink(missing_ok=True)
    fill_in(root / "etc/crio/crio.conf", PAUSE=info.images["pause"].name)
    if info.board.shared_kernel:
        # The lab may not lower a process's OOM score, and CRI-O has no other way to leave it alone.
        (root / "etc/conf.d/crio").write_text("export _CRIO_ROOTLESS=1\n")


def lay_out_root(
    release: str, inputs: dict[str, str], board: Board, parts: Path, root: Path, flavor: Flavor = Flavor.DEBIAN
) -> ReleaseInfo:
    for part in ("system", "cluster", "runtime", "addons", "preload"):
        run("cp", "-a", f"{parts / part}/.", root)
    if board.has_bootloader:
        run("cp", "-a", parts / "boot/kernel/usr", root)
    if board.is_generic and flavor is Flavor.DEBIAN:
        # `image.packages` may have brought some of them.
        run("cp", "-a", "--update=none", parts / "boot/encryption/usr", root)
    copy_source(SOURCE / "root", root)
    for directory in DIRECTORIES:
        (root / directory).mkdir(parents=True, exist_ok=True)
    for plugin in (root / "usr/lib/cni").iterdir():
        (root / "opt/cni/bin" / plugin.name).symlink_to(f"/usr/lib/cni/{plugin.name}")
    for service in SERVICES:
        (root / "etc/runlevels/default" / service).symlink_to(f"/etc/init.d/{service}")
    (root / "usr/sbin/init").unlink(missing_ok=True)
    (root / "usr/sbin/init").symlink_to("../bin/busybox")
    for console in board.consoles:
        boot.offer_login(console, root)

    images = take_listing(root / cluster.LISTING)
    images["node-control"] = oci.pack(
        parts / "node-control", names.NODE_CONTROL_IMAGE, "/usr/local/bin/ctl", board.architecture, root
    )
    if (root / ADDON_LISTING).exists():
        images |= take_listing(root / ADDON_LISTING)
    own = {image["name"] for image in images.values()}
    for key, image in take_listing(root / archives.LISTING).items():
        if image["name"] in own:
            sys.exit(f"error: image.preload: {image['name']} is one of the cluster's own images; remove it")
        images[key] = image
    listed = msgspec.convert(images, dict[str, Image])
    info = ReleaseInfo(id=release, board=board, inputs=inputs, images=listed, flavor=flavor)
    (root / "usr/lib/monok8s/release.json").write_bytes(msgspec.json.encode(info))
    (root / "usr/lib/monok8s/release").write_text(release + "\n")
    timestamps.normalize(root)
    (set_up_alpine if flavor is Flavor.ALPINE else set_up_debian)(info, root)
    # The data partition hides /var, and its logs and caches would differ between build machines.
    shutil.rmtree(root / "var")
    (root / "var").mkdir()
    if (archive := parts / "overlay/overlay.tar").exists():
        overlay.lay_over(archive, root)
        overlay.trust_certificates(root)
    return info


def write_sbom(info: ReleaseInfo, root: Path, parts: Path, out: Path) -> Attachment:
    """Writes the SBOM into the bundle, and into the root so that a node can report what it runs."""
    content, kept = sbom.of(info, root, parts), root / "usr/lib/monok8s" / sbom.FILE
    kept.unlink(missing_ok=True)
    for file in (kept, out / sbom.FILE):
        file.write_bytes(content)
    return Attachment(file=sbom.FILE, file_size=len(content), file_sha256=compress.checksum(kept))


def pack_kernel(release: str, board: Board, parts: Path, scratch: Path) -> None:
    """Writes the kernel image. It contains the root's hash, and the signed manifest covers it."""
    tree, image = scratch / "initramfs", scratch / "kernel.img"
    run("cp", "-a", parts / "initramfs", tree)
    (tree / "release").write_text(release + "\n")
    if not board.has_bootloader:
        image.write_bytes(cpio.pack(tree, last=PER_RELEASE))
        return
    (tree / "verity").write_text(boot.append_verity(scratch / "root.img"))
    (scratch / "ramdisk").write_bytes(cpio.pack(tree, last=PER_RELEASE))
    loaders.of(board).write_slot(board, parts / "boot", scratch / "ramdisk", image)


def pack_boot(board: Board, parts: Path, scratch: Path) -> Path:
    loaders.of(board).lay_out_partition(board, parts / "boot", scratch / "boot")
    run("tar", "--create", "--sort=name", "--mtime=@0", "--file", scratch / "boot.tar", "-C", scratch / "boot", ".")
    return scratch / "boot.tar"


def main(release: str, inputs: dict[str, str], board_json: str, parts: Path, out: Path, flavor: Flavor) -> None:
    board = msgspec.json.decode(board_json, type=Board)
    out.mkdir()
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        info = lay_out_root(release, inputs, board, parts, scratch / "root", flavor)
        architecture.require(scratch / "root", board.architecture)
        materials = write_sbom(info, scratch / "root", parts, out)
        # Uncompressed on the disk, so that a node reads it at no cost and unchanged files stay unchanged blocks.
        identity = uuid.uuid5(uuid.NAMESPACE_OID, f"{release} {board.name}")
        # Inlined file tails lie among the inodes, whose addresses shift, so a small change would touch many chunks.
        options = ("--quiet", "-b4096", "-T0", "-Enoinline_data", f"--chunksize={oci.PIECE}", f"-U{identity}")
        run("mkfs.erofs", *options, scratch / "root.img", scratch / "root")
        tree_start = (scratch / "root.img").stat().st_size
        pack_kernel(release, board, parts, scratch)
        packed_boot, digests = None, {}
        if board.has_bootloader:
            packed_boot = compress.pack(pack_boot(board, parts, scratch), out)
            digests = loaders.of(board).digests(board, scratch / "kernel.img", scratch / "boot")
        manifest = Manifest(
            id=release,
            board=board.name,
            architecture=board.architecture,
            machine=board.machine,
            kernel=compress.pack(scratch / "kernel.img", out),
            root=compress.pack(scratch / "root.img", out, tree_start),
            boot=packed_boot,
            flavor=flavor,
            sbom=materials,
            secure_boot=SecureBoot(digests=digests) if digests else msgspec.UNSET,
        )
    (out / names.MANIFEST).write_bytes(msgspec.json.encode(manifest))


if __name__ == "__main__":
    try:
        given, (parts, out) = os.environ, map(Path, sys.argv[1:])
        main(given["RELEASE"], json.loads(given["INPUTS"]), given["BOARD"], parts, out, Flavor(given["FLAVOR"]))
    except Failure as failure:
        sys.exit(f"error: {failure}")
