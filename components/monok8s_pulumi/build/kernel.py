"""Passes a board's kernel inputs to kernel/Dockerfile by stage, so that a change reruns only its own stage."""

import hashlib
import re
from pathlib import PurePosixPath

from monok8s.base import documents
from monok8s_pulumi.build import additions, docker
from monok8s_pulumi.build.debian import pins, resolving
from monok8s_pulumi.workstation import sources
from monok8s_pulumi.workstation.boards import VENDOR, BoardDirectory

DOCKERFILE = "kernel/Dockerfile"
_SETTING = re.compile(rb"(?im)^[ \t]*(?:CONFIG_)(\w+)[ \t]*=[ \t]*(.*?)[ \t]*$")


def _tidy(fragment: bytes) -> bytes:
    """Normalizes a fragment, since Kconfig ignores a line with extra spaces or a capital Y."""

    def setting(match: re.Match[bytes]) -> bytes:
        value = match[2] if match[2].startswith(b'"') else match[2].partition(b"#")[0].strip()
        return b"CONFIG_%s=%s" % (match[1], value.lower() if value in (b"Y", b"M", b"N") else value)

    return b"".join(line.strip() + b"\n" for line in _SETTING.sub(setting, fragment).splitlines())


def inputs(directory: BoardDirectory) -> dict[str, bytes]:
    kernel = directory.board.kernel
    assert kernel
    lists = {
        "source.json": kernel.source,
        "vendor.json": kernel.vendor,
        "patch/patches.json": kernel.patches,
        "configure/base.json": kernel.base,
        "device-tree/device-tree.json": kernel.device_tree,
        "device-tree/device-tree-folders.json": kernel.device_tree_folders,
    }
    files = {path: documents.encode(value) for path, value in lists.items()}
    for number, name in enumerate(kernel.fragments, 10):
        files[f"configure/fragments/{number}-{PurePosixPath(name).name}"] = _tidy(directory.files[name])
    for stage, names in (("patch", kernel.patches), ("device-tree", kernel.device_tree)):
        files |= {f"{stage}/files/{name}": directory.files[name] for name in names if not name.startswith(VENDOR)}
    if kernel.compiled_device_tree:
        files["device-tree/compiled.dtb"] = directory.files[kernel.compiled_device_tree.file]
    return files


def inputs_tag(directory: BoardDirectory) -> str:
    return f"{docker.LOCAL}/kernel-inputs:{hashlib.sha256(documents.encode(inputs(directory))).hexdigest()[:32]}"


def packages(directory: BoardDirectory) -> dict[str, pins.Packages]:
    """Those of Debian's packages that go into the kernel, by the build argument that names their image."""
    system = pins.packages(resolving.system(directory.board.architecture))
    found = {"BUSYBOX": {name: package for name, package in system.items() if name == "busybox-static"}}
    return found | ({"LINUX": pins.packages(resolving.LINUX)} if pins.has_debians_kernel(directory.board) else {})


def tag(directory: BoardDirectory) -> str:
    """The kernel image's tag. It depends only on the kernel's own inputs, so releases share it."""
    pinned = pins.digest(*packages(directory).values())
    recipe = [inputs_tag(directory), directory.board.architecture, sources.digest(("kernel",)), pinned]
    return f"{docker.LOCAL}/kernel:{hashlib.sha256(documents.encode(recipe)).hexdigest()[:8]}-{directory.board.name}"


def ensure_inputs(directory: BoardDirectory) -> None:
    if not docker.inspect("image", inputs_tag(directory)):
        with additions.imported_as(inputs_tag(directory)) as top:
            for path, content in inputs(directory).items():
                (top / path).parent.mkdir(parents=True, exist_ok=True)
                (top / path).write_bytes(content)
