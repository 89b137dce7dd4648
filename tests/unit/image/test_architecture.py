import gzip
import io
import json
import os
import tarfile

import pytest

from monok8s_pulumi.build import elf
from monok8s_pulumi.build.fetch import oci
from support.build.mirror import small_image
from tools import files

ARM, X86 = elf.printing("", "arm64"), elf.printing("", "amd64")


def altered(kind, machine):
    return X86[:16] + bytes([kind, 0, machine, 0]) + X86[20:]


@pytest.fixture
def root(tmp_path):
    put(tmp_path, "usr/bin/own", ARM)
    return tmp_path


def put(root, path, content):
    files.write(root / path, "")
    (root / path).write_bytes(content)


@pytest.fixture
def complaints(script, root):
    def check():
        try:
            script("architecture").require(root, "arm64")
        except SystemExit as refusal:
            return [line.strip() for line in str(refusal).splitlines()[1:]]
        return []

    return check


def test_programs_libraries_and_modules_are_named(root, complaints):
    put(root, "usr/bin/tool", X86)
    put(root, "usr/lib/libold.so", altered(3, 40))
    put(root, "usr/lib/modules/a.ko", altered(1, 62))
    assert complaints() == ["/usr/bin/tool (amd64)", "/usr/lib/libold.so (arm)", "/usr/lib/modules/a.ko (amd64)"]


def test_what_the_host_does_not_run_does_not_count(root, complaints, tmp_path_factory):
    put(root, "usr/lib/bpf/filter.o", altered(1, 247))
    put(root, "usr/lib/firmware/coprocessor.elf", altered(2, 40))
    put(root, "usr/share/short", b"\x7fELF")
    os.mkfifo(root / "pipe")
    put(outside := tmp_path_factory.mktemp("builder"), "sh", X86)
    (root / "sh").symlink_to(outside / "sh")
    (root / "bin").symlink_to(outside)
    assert complaints() == []


def test_a_long_list_is_cut(root, complaints):
    for number in range(25):
        put(root, f"usr/bin/{number}", X86)
    assert complaints()[20:] == ["and 5 more"]


@pytest.mark.parametrize(
    ("declared", "program", "expected"),
    [("arm64", ARM, []), ("arm64", X86, ["/app (amd64)"]), ("amd64", ARM, ["its configuration (amd64)"])],
    ids=["own", "mislabelled", "declared"],
)
@pytest.mark.parametrize("form", [bytes, gzip.decompress], ids=["gzip", "plain"])
def test_images_are_looked_into(root, complaints, declared, program, expected, form):
    config, layers = small_image(declared, {"base": ARM, "app": program})
    oci.write("app:1", config, map(form, layers), root, "app")
    assert complaints() == [f"/{oci.FOLDER}/app.tar: {line}" for line in expected]


@pytest.mark.parametrize(("entrypoint", "count"), [("/own", 0), ("/helper", 1)])
def test_an_image_may_carry_a_foreign_helper_that_it_does_not_start(root, complaints, entrypoint, count):
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        for name, content in (("helper", X86), ("own", ARM)):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    config = {"architecture": "arm64", "config": {"Entrypoint": [entrypoint]}}
    oci.write("app:1", json.dumps(config).encode(), [layer.getvalue()], root)
    assert len(complaints()) == count
