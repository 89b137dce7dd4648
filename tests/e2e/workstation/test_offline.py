"""A stack comes up and is upgraded from exported files, where there is no network, no build cache and no image."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from monok8s_pulumi.workstation import cache
from support.bundles import PATH
from support.lab.cluster import boot_ids, eventually_runs
from support.lab.workstation import Workstation, eventually

ENGINE = "monok8s-test-offline"
ENGINE_DATA = Path("/var/lib", ENGINE)
BUILD_CACHES = ("releases", "downloads", "upstream", "go", "uv")
pytestmark = [pytest.mark.full, pytest.mark.skipif(os.geteuid() != 0, reason="namespaces and an engine need root")]


class Island(Workstation):
    """After `cut_off`, its commands run in namespaces with only loopback, in which the caches are empty."""

    holder = None

    def attempt(self, *command, **options):
        if self.holder:
            enter = ("nsenter", f"--target={self.holder.pid}", "--net", "--mount", "env", f"--chdir={self.checkout}")
            command = (*enter, *command)
        return super().attempt(*command, **options)

    def cut_off(self):
        hold = ("unshare", "--net", "--mount", "--propagation=slave", "sh", "-c", "echo; exec cat")
        self.holder = subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline()
        self.run(shutil.which("ip", path=PATH), "link", "set", "lo", "up")
        # Every other engine's socket is under /run.
        self.run("mount", "-t", "tmpfs", "tmpfs", "/run")
        for name in BUILD_CACHES:
            if (cache.directory() / name).exists():
                (empty := self.checkout.parent / f"empty-{name}").mkdir()
                self.run("mount", "--bind", empty, cache.directory() / name)
        if (mark := cache.directory() / "plugins/download-failed").exists():
            # So old that a connected workstation would try the download again.
            (old := self.checkout.parent / "old").touch()
            os.utime(old, (0, 0))
            self.run("mount", "--bind", old, mark)
        shutil.rmtree(ENGINE_DATA, ignore_errors=True)
        ENGINE_DATA.mkdir()
        kept = {k: v for k, v in self._bare.items() if not k.startswith("DOCKER_") and not k.lower().endswith("_proxy")}
        self.environment = self._bare = kept | {"MONOK8S_ENGINE_NAME": ENGINE}

    def tries_to_leave(self):
        """The kernel counts connections for which it had no route, and questions to a name server on loopback."""
        rows = [line.split() for line in Path(f"/proc/{self.holder.pid}/net/snmp").read_text().splitlines()]
        tables = zip(rows[::2], rows[1::2], strict=True)
        counts = {names[0]: dict(zip(names, values, strict=True)) for names, values in tables}
        return int(counts["Ip:"]["OutNoRoutes"]) + int(counts["Udp:"]["NoPorts"])

    def discard(self):
        super().discard()
        if self.holder:
            if pid := self.attempt("cat", f"/run/{ENGINE}/docker.pid").stdout.strip():
                os.kill(int(pid), signal.SIGTERM)
                eventually(lambda: self.attempt("cat", f"/run/{ENGINE}/docker.pid").returncode, "the engine has ended")
            self.holder.communicate()
            shutil.rmtree(ENGINE_DATA)


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    machine = Island(tmp_path_factory.mktemp("offline"), "test-offline")
    machine.configure(devices={"w1": None})
    yield machine
    machine.discard()


def test_two_versions_are_exported_with_no_key_made(workstation):
    workstation.make("setup")
    workstation.activate()
    workstation.run("pulumi", "stack", "init", workstation.stack)
    assert "v1.33.4+" in workstation.logged("monok8s", "bundle", "export", "../first")
    assert "v1.34.3+" in workstation.logged("monok8s", "bundle", "export", "../second", "--kube-version=1.34.3")
    assert "urn:" not in workstation.run("pulumi", "stack", "export")
    assert "secure:" not in workstation.stack_file.read_text()


def test_the_island_has_nothing(workstation):
    workstation.configure(bundle="../first")
    workstation.cut_off()
    workstation.make("setup")
    workstation.activate()
    assert [line.split(":")[0].strip() for line in workstation.run("cat", "/proc/net/dev").splitlines()[2:]] == ["lo"]
    assert workstation.run("docker", "info", "--format={{.DockerRootDir}} {{.Images}}").split() == [
        str(ENGINE_DATA),
        "0",
    ]
    assert workstation.run("ls", cache.directory() / "releases") == ""


def test_a_damaged_file_makes_nothing(workstation):
    damaged = shutil.copy(workstation.checkout / "../first", workstation.checkout / "../damaged")
    with damaged.open("r+b") as stream:
        stream.seek(-1000, os.SEEK_END)
        stream.write(b"damage")
    workstation.configure(bundle="../damaged")
    assert "bundle: ../damaged is damaged in image.tar.gz" in workstation.make("up", fails=True)
    assert workstation.run("ls", cache.directory() / "releases") == ""
    assert workstation.leftovers() == []


def test_the_stack_comes_up_from_the_first_file(workstation):
    workstation.configure(bundle="../first")
    workstation.make("up")
    eventually_runs(workstation, "v1.33.4", cp1="A")
    assert workstation.changes() == {}


def test_the_second_file_needs_its_version(workstation):
    before = boot_ids(workstation)
    workstation.configure(bundle="../second")
    assert "is for version 1.34.3, and the stack is at 1.33.4" in workstation.up(fails=True)
    assert boot_ids(workstation) == before


def test_it_is_upgraded_from_the_second(workstation):
    workstation.configure(version="1.34.3")
    assert "1. cp1: v1.33.4+" in workstation.up()
    eventually_runs(workstation, "v1.34.3", cp1="B")


def test_an_export_asks_the_cluster_and_going_online_would_only_build(workstation):
    back = ("monok8s", "bundle", "export", "../third", "--kube-version=1.33.4")
    assert "has committed v1.34.3, and a cluster cannot go back" in workstation.logged(*back, fails=True)
    workstation.configure(bundle="")
    changes = workstation.changes()
    assert {(name.partition("-")[0], change) for name, change in changes.items()} == {("release", "create")}
    workstation.configure(bundle="../second")


def test_nothing_was_built_and_nothing_tried_to_leave(workstation):
    assert workstation.run("docker", "images", "--format={{.Repository}}").split() == ["monok8s.invalid/lab"]
    address = workstation.nodes()["cp1"]["status"]["addresses"][0]["address"]
    workstation.make("down")
    assert workstation.leftovers() == []
    assert workstation.tries_to_leave() == 0
    # The count does see a try: here at the lab's network, which is gone.
    workstation.attempt("bash", "-c", f": </dev/tcp/{address}/22")
    assert workstation.tries_to_leave() > 0
