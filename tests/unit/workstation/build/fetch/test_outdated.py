"""`monok8s outdated` with the real clients, against registries and repositories of the test's own."""

import functools
import http.server
import io
import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile

import pytest

from monok8s.base import files
from monok8s_pulumi.build.fetch import pins
from monok8s_pulumi.build.fetch.pins import Pin
from monok8s_pulumi.cli import main
from monok8s_pulumi.workstation import sources
from support.build import git

PINS = [
    Pin("conda", "kubernetes-server", "1.33.4", "versions.json", keeps_minor=True),
    Pin("conda", "kubernetes-server", "1.34.3", "versions.json"),
    Pin("conda", "go", "1.26.3", "versions.json"),
    Pin("go", "example.test/etcd", "v1.5.9", "old/go.mod", keeps_minor=True),
    Pin("go", "example.test/etcd", "v1.6.0", "new/go.mod"),
    Pin("python", "behind", "1.9", "requirements.txt"),
    Pin("python", "level", "2.0", "requirements.txt"),
]
needs_go = pytest.mark.skipif(not shutil.which("go"), reason="needs Go")


def publish(folder):
    conda = {"kubernetes-server": ["1.33.4", "1.33.10", "1.34.3", "1.35.0", "1.36.0rc1"], "go": ["1.9.0", "1.26.3"]}
    records = {
        f"{name}-{version}-0.conda": {"name": name, "version": version, "build": "0", "build_number": 0, "depends": []}
        for name, versions in conda.items()
        for version in versions
    }
    files.write(folder / "conda/linux-64/repodata.json", json.dumps({"packages": {}, "packages.conda": records}))
    module, versions = folder / "go/example.test/etcd/@v", ["v1.5.9", "v1.5.10", "v1.6.0", "v1.7.0-rc.0"]
    files.write(module / "list", "\n".join(versions))
    for version in versions:
        files.write(module / f"{version}.info", json.dumps({"Version": version}))
        files.write(module / f"{version}.mod", "module example.test/etcd\n")
    for name, version in (("behind", "1.9"), ("behind", "1.10"), ("behind", "2.0b1"), ("level", "2.0")):
        with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            archive.writestr(f"{name}-{version}.dist-info/METADATA", metadata)
        files.write(folder / f"python/{name}/{name}-{version}-py3-none-any.whl", wheel.getvalue())


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        """Nothing."""


@pytest.fixture
def outdated(tmp_path, monkeypatch, capsys):
    def outdated(wanted, *options):
        monkeypatch.setattr(pins, "listed", lambda: wanted)
        monkeypatch.setattr(sys, "argv", ["monok8s", "outdated", f"--conda-channel={base}/conda", *options])
        with pytest.raises(SystemExit) as ended:
            main.main()
        return ended.value.code, capsys.readouterr().out

    publish(tmp_path / "www")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path / "www")) as www:
        threading.Thread(target=www.serve_forever, args=(0.01,), daemon=True).start()
        base = f"http://127.0.0.1:{www.server_port}"
        for name in [name for name in os.environ if name.startswith("UV_") or name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        go = {"GOPROXY": f"{base}/go", "GOSUMDB": "off", "GOENV": "off", "GOPRIVATE": "", "GONOPROXY": ""}
        go |= {"GOMODCACHE": str(tmp_path / "modules"), "GOTOOLCHAIN": "local"}
        uv = {"UV_NO_CONFIG": "1", "UV_DEFAULT_INDEX": f"{base.replace('//', '//me:hush@')}/python"}
        for name, value in (go | uv).items():
            monkeypatch.setenv(name, value)
        yield outdated
        www.shutdown()


def rows(printed):
    return [(one["pinned"], one["sameMinor"], one["newest"]) for one in json.loads(printed)["outdated"]]


@needs_go
def test_each_pin_is_compared_with_the_releases_that_its_registry_has(outdated):
    status, printed = outdated(PINS, "--json")
    assert (status, json.loads(printed)["current"], json.loads(printed)["unanswered"]) == (0, 3, [])
    assert rows(printed) == [
        ("1.33.4", "1.33.10", "1.33.10"),
        ("1.34.3", "", "1.35.0"),
        ("v1.5.9", "v1.5.10", "v1.5.10"),
        ("1.9", "", "1.10"),
    ]


def test_the_table_has_only_the_source_that_is_named(outdated):
    assert outdated(PINS, "--only=Python") == (
        0,
        "FILE              PIN     PINNED  SAME MINOR  NEWEST\n"
        "requirements.txt  behind  1.9     -           1.10\n\n1 outdated, 1 current\n",
    )


@pytest.mark.parametrize("silent", ["conda", pytest.param("go", marks=needs_go), "python"])
def test_a_source_with_no_answer_is_named_and_the_others_are_still_listed(outdated, tmp_path, silent):
    shutil.rmtree(tmp_path / "www" / silent)
    status, printed = outdated(PINS, f"--only={silent}", "--only=conda" if silent == "python" else "--only=python")
    assert f"incomplete, since {silent} did not answer" in status
    assert f"No answer from {silent} about " in printed and " outdated, 1 current" in printed
    assert "hush" not in printed


def test_a_missing_client_is_named(outdated, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path))
    status, printed = outdated(PINS, "--only=go", "--json")
    why = "`go` is not on the PATH; install it"
    assert status and json.loads(printed)["unanswered"] == [{"source": "go", "names": [PINS[3].name], "why": why}]


def test_a_repository_is_asked_for_its_tags_and_branches(outdated):
    with git.served() as repository:
        commits = []
        for tags in (["v1.2.3", "lf-6.9-1"], [], ["v1.2.4", "lf-6.12-1"], ["v1.3.0", "v2.0.0-rc.1", "other-7.0-1"], []):
            commits.append(repository.commit({"file": str(len(commits))})["commit"])
            for tag in tags:
                repository._git("tag", "--annotate", "--message=a tag", tag)
        versions = ("v1.2.3", "v1.3.0", commits[0], commits[1], commits[-1])
        wanted = [Pin("git", repository.url, version, "board.json") for version in versions]
        status, printed = outdated([*wanted, Pin("git", f"{repository.url}-gone", "v1.0.0", "a file")], "--json")
    assert rows(printed) == [
        ("v1.2.3", "v1.2.4", "v1.3.0"),
        ("lf-6.9-1", "", "lf-6.12-1"),
        (commits[1][:12], "", commits[-1][:12]),
    ]
    (silent,) = json.loads(printed)["unanswered"]
    assert status and (silent["names"], json.loads(printed)["current"]) == ([f"{repository.url}-gone"], 2)


def test_every_file_of_pins_is_read():
    listed = pins.listed()
    tracked = subprocess.run(["git", "ls-files", "image"], cwd=sources.ROOT, capture_output=True, text=True).stdout
    ends = ("go.mod", "module.json", "requirements.txt", "versions.json")
    holding = {name for name in tracked.split() if name.endswith(ends) and "/files/" not in name}
    assert holding | {"tools/requirements.txt", "image/boards/mono-gateway-sdk/board.json"} <= {
        pin.file for pin in listed
    }
    for pin in listed:
        assert pin.version.removeprefix("v") in (sources.ROOT / pin.file).read_text(), pin
    assert {pin.name.split("/")[:3][-1] for pin in listed if pin.source == "go"} == {
        *("local-path-provisioner", "metallb", "metrics-server", "traefik"),
        "client-go",
        "component-base",
        "kubectl",
        "containerd",
        "coredns",
        "etcdctl",
        "etcdutl",
        "server",
    }
    kubernetes = [pin for pin in listed if (pin.name, pin.file) == ("kubernetes-server", "image/versions.json")]
    assert len(kubernetes) == len({version.series for version in sources.pinned_versions()})
    assert [pin.version for pin in kubernetes if not pin.keeps_minor] == [max(sources.pinned_versions()).bare]
