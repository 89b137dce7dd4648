"""`image.source: upstream` against a loopback mirror. Only the Docker engine is stood in for."""

import codecs
import json
import platform
import re
import shutil
import socket
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from monok8s.base import http, retry
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure
from monok8s.cluster.rules import etcd_upgrade
from monok8s.cluster.rules.kubeadm import etcd_version
from monok8s.model import minors
from monok8s.model.versions import Version
from monok8s_pulumi.build import builder, docker, elf, emulation
from monok8s_pulumi.build.fetch import downloads, lockfile, upstream
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.workstation import boards
from support.build import mirror

VERSION, KEY = "1.35.1", "v1.35.1/arm64"
ETCD = "registry.k8s.io/etcd:3.6.14-0"
IMAGES = [*mirror.image_names(VERSION)[:-1], ETCD]
KUBELET = mirror.program_path(VERSION, "arm64", "kubelet")
PAUSE, PAUSE_TAG = "registry.k8s.io/pause:3.10.1", "/v2/pause/manifests/3.10.1"


class Site:
    """A project, a cache, an engine and a mirror."""

    def __init__(self, folder, content, url):
        self.folder, self.content, self.url, self.images = folder, content, url, {}
        self.pauses = []

    def call(self, verb, *arguments, **_):
        assert verb == "import"
        *changes, archive, tag = arguments
        tree = self.folder / "engine" / tag
        with tarfile.open(archive) as tar:
            tar.extractall(tree, filter="data")
        labels = dict(change.removeprefix("--change=LABEL ").split("=") for change in changes)
        self.images[tag] = {"Config": {"Labels": labels}, "tree": tree / "additions"}

    def ensure(self, version=VERSION, revision="", url=None):
        image = ImageConfig(mirror=url or self.url, revision=revision)
        upstream.ensure(Version.parse(version), "arm64", image)
        return self.images[upstream.tag(Version.parse(version), "arm64", image)]["tree"]

    def refuses(self, words, **options):
        before = set(self.images), lockfile.file().exists() and lockfile.file().read_bytes()
        with pytest.raises(Failure, match=words):
            self.ensure(**options)
        assert (set(self.images), lockfile.file().exists() and lockfile.file().read_bytes()) == before

    def move_to_another_workstation(self):
        shutil.rmtree(self.folder / "cache")
        self.images.clear()

    def republish_pause(self):
        self.content.add_image(PAUSE, {"arm64": mirror.small_image("arm64", {"pause": b"other"})})

    def layer_of_pause(self):
        blobs = self.content.files.items()
        return [path for path, body in blobs if path.startswith("/v2/pause/blobs") and body[:2] == b"\x1f\x8b"][-1]


def printed(program, *_):
    """A stand-in's text follows its code."""
    content = program.read_bytes()
    return content[content.index(b"registry.k8s.io") :].decode().strip()


@pytest.fixture
def site(tmp_path, monkeypatch, own_lock):
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "cache"))
    content = mirror.stand_ins(VERSION)
    with mirror.serving(content) as url:
        site = Site(tmp_path, content, url)
        monkeypatch.setattr(docker, "call", site.call)
        monkeypatch.setattr(docker, "inspect", lambda _, name: site.images.get(name))
        monkeypatch.setattr(builder, "ensure", lambda: None)
        monkeypatch.setattr(builder, "run_program", printed)
        monkeypatch.setattr(emulation, "require", lambda _: None)
        monkeypatch.setattr(retry, "time", SimpleNamespace(sleep=site.pauses.append, monotonic=lambda: 0))
        yield site


def test_the_tree_has_the_programs_and_kubeadms_images_and_the_lock_has_their_digests(site):
    tree = site.ensure()
    programs = {file.name: file for file in (tree / "usr/local/bin").iterdir()}
    assert programs.keys() == {"kubeadm", "kubelet", "kubectl", "etcdctl", "etcdutl"}
    assert {file.stat().st_mode & 0o777 for file in programs.values()} == {0o755}
    assert programs["etcdctl"].read_bytes() == elf.printing("stand-in etcdctl\n", "arm64")
    listing = json.loads((tree / "images.json").read_text())
    assert [image["name"] for image in listing.values()] == IMAGES
    with tarfile.open(tree / listing["pause"]["archive"]) as tar:
        (manifest,) = json.load(tar.extractfile("index.json"))["manifests"]
        layer = tar.extractfile(f"blobs/sha256/{site.layer_of_pause().partition(':')[2]}").read()
    assert manifest["annotations"]["io.containerd.image.name"] == listing["pause"]["contentName"]
    assert layer == site.content.files[site.layer_of_pause()]
    locked = json.loads(lockfile.file().read_text())["upstream"][KEY]
    assert locked.keys() == {*upstream.PROGRAMS, *IMAGES}
    assert locked["kubelet"] == mirror.digest(site.content.files[KUBELET])
    assert locked[PAUSE] == json.loads(site.content.files[PAUSE_TAG])["manifests"][1]["digest"]


def test_the_recipe_makes_the_image_that_its_build_names(site, no_packages):
    recipe = Recipe.of(Version.parse(VERSION), ImageConfig(source="upstream", mirror=site.url), ["lab"])
    arguments = recipe.root("lab").arguments
    assert site.content.requests == []
    recipe.ensure_additions("lab")
    assert list(site.images) == [arguments["CLUSTER"]]
    assert recipe.root("lab").arguments == arguments


def test_with_the_lock_and_the_cache_nothing_is_asked_for(site):
    site.ensure()
    site.images.clear()
    site.content.requests.clear()
    site.ensure()
    assert site.content.requests == []


def test_a_damaged_download_in_the_cache_is_fetched_again(site):
    site.ensure()
    downloads.cached(mirror.digest(site.content.files[KUBELET])).write_bytes(b"rot")
    assert (site.ensure(revision="2") / "usr/local/bin/kubelet").read_bytes() == site.content.files[KUBELET]


def test_a_token_is_fetched_and_does_not_follow_a_redirect(site):
    site.content.token_auth = True
    site.ensure()
    assert "/token?scope=repository%3Apause%3Apull&service=mirror" in site.content.requests
    assert f"/store{site.layer_of_pause()}" in site.content.requests


def test_a_registry_that_redirects_to_one_that_wants_a_token(site):
    site.content.token_auth = True
    front = mirror.Content()
    front.redirects = {path: site.url + path for path in site.content.files}
    with mirror.serving(front) as url:
        assert (site.ensure(url=url) / "images.json").exists()


def test_a_proxy_is_used_but_not_for_loopback(site, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", site.url)
    for base in ("http://mirror.invalid", site.url):
        assert downloads.whole(downloads.get(base + KUBELET, 4096)) == site.content.files[KUBELET]
    assert site.content.requests == [f"http://mirror.invalid{KUBELET}", KUBELET]


def test_https_may_not_lead_to_http():
    with pytest.raises(Failure, match="not https"):
        http.require_as_safe("https://127.0.0.1/a", "http://127.0.0.1/b")


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (KUBELET, b"other", "kubelet should have the checksum"),
        (f"{KUBELET}.sha256", b"<html>Sign in</html>", "holds no SHA-256"),
        (f"{KUBELET}.sha256", b"0" * 5000, "larger than"),
        (PAUSE_TAG, b" " * (downloads.MAX_DOCUMENT + 1), "larger than"),
        (PAUSE_TAG, b"<html>", "not what a registry sends"),
        (PAUSE_TAG, b'{"manifests": [{"digest": "sha256:../../x", "size": 1}]}', "not what a registry sends"),
        (PAUSE_TAG, b'{"manifests": []}', f"no {PAUSE} for linux/arm64"),
    ],
    ids=["checksum", "portal", "long-checksum", "long-manifest", "not-json", "not-a-digest", "no-architecture"],
)
def test_a_wrong_answer_is_refused(site, path, body, words):
    site.content.files[path] = body
    site.refuses(words)


def test_a_checksum_may_be_in_sha256sums_form(site):
    site.content.files[f"{KUBELET}.sha256"] = site.content.files[f"{KUBELET}.sha256"].upper() + b"  kubelet\r\n"
    assert (site.ensure() / "usr/local/bin/kubelet").exists()


@pytest.mark.parametrize(("change", "words"), [(lambda b: b[::-1], "should have"), (lambda b: b + b"x", "larger than")])
def test_a_changed_layer_is_refused(site, change, words):
    layer = site.layer_of_pause()
    site.content.files[layer] = change(site.content.files[layer])
    site.refuses(words)


def test_an_image_of_one_architecture_is_taken_only_for_that_one(site):
    amd64, arm64 = (entry["digest"] for entry in json.loads(site.content.files[PAUSE_TAG])["manifests"])
    site.content.files[PAUSE_TAG] = site.content.files[f"/v2/pause/manifests/{amd64}"]
    site.refuses(f"no {PAUSE} for linux/arm64")
    site.content.files[PAUSE_TAG] = site.content.files[f"/v2/pause/manifests/{arm64}"]
    site.ensure()
    assert lockfile.entry(KEY)[PAUSE] == arm64


def test_what_is_missing_is_named(site):
    site.refuses(r"no .*v1\.35\.99.*kubeadm\.sha256; set `version`", version="1.35.99")
    del site.content.files[PAUSE_TAG]
    site.refuses(f"has no {PAUSE}; ")


def test_a_kubeadm_of_another_version_is_refused(site):
    site.content.add_program(VERSION, "arm64", "kubeadm", elf.printing("\n".join(mirror.image_names("1.0.0")), "arm64"))
    site.refuses("does not list that version's images")


def test_an_etcd_without_etcdctl_is_refused(site):
    site.content.add_image(ETCD, {"arm64": mirror.small_image("arm64", {"etcd": b"x"})})
    site.refuses("has no /usr/local/bin/etcdctl")


@pytest.mark.parametrize("version", ["1.32.3", "1.33.4", "1.33.6", "1.34.0", "1.34.1", "1.35.3"])
def test_every_version_gets_an_etcd_that_has_etcdutl_and_may_go_on_to_the_next_minor(site, version):
    site.content.files |= mirror.stand_ins(version, architectures=["arm64"]).files
    tree = site.ensure(version)
    assert (tree / "usr/local/bin/etcdutl").read_bytes() == elf.printing("stand-in etcdutl\n", "arm64")
    taken = json.loads((tree / "images.json").read_text())["etcd"]["name"]
    own, kubeadms = (etcd_version(name.rpartition(":")[2]) for name in (taken, mirror.image_names(version)[-1]))
    assert own.series == kubeadms.series
    etcd_upgrade.require_ready({"cp1": own}, (3, own.minor + 1))


def test_kubeadms_own_etcd_is_taken_if_it_is_newer():
    names = [PAUSE, "registry.k8s.io/etcd:3.6.100-0"]
    assert upstream.with_pinned_etcd(names, Version.parse(VERSION)) == names


def test_a_lock_from_before_etcd_was_pinned_keeps_its_other_digests(site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(minors, "ALL", [minor._replace(etcd_tag="3.6.0-0") for minor in minors.ALL])
        site.ensure()
    before = lockfile.entry(KEY)
    site.republish_pause()
    site.ensure()
    assert lockfile.entry(KEY).keys() ^ before.keys() == {ETCD, mirror.image_names(VERSION)[-1]}
    assert lockfile.entry(KEY)[PAUSE] == before[PAUSE]


@pytest.mark.parametrize("fault", [(429, {}), (503, {}), "reset", "cut"], ids=str)
def test_every_kind_of_download_is_tried_again(site, fault):
    paths = (KUBELET, f"{KUBELET}.sha256", PAUSE_TAG, site.layer_of_pause())
    site.content.faults = {path: [fault, fault] for path in paths}
    assert (site.ensure() / "usr/local/bin/kubelet").read_bytes() == site.content.files[KUBELET]
    assert site.pauses == [1, 2] * len(paths)


def test_so_is_one_whose_name_server_was_silent_but_not_one_with_an_unknown_name(site, monkeypatch):
    answers, look_up = [socket.EAI_AGAIN, socket.EAI_AGAIN, None, socket.EAI_NONAME], socket.getaddrinfo

    def unreliable(*arguments):
        if code := answers.pop(0):
            raise socket.gaierror(code, "the lookup failed")
        return look_up(*arguments)

    def download():
        return downloads.whole(downloads.get(site.url + KUBELET, 4096))

    monkeypatch.setattr(socket, "getaddrinfo", unreliable)
    assert downloads.retried(download) == site.content.files[KUBELET]
    with pytest.raises(Failure, match="the lookup failed"):
        downloads.retried(download)
    assert site.pauses == [1, 2]


def test_so_is_a_token(site):
    site.content.token_auth, site.content.faults = True, {"/token": [(429, {})]}
    site.ensure()
    assert site.pauses == [1]


def test_a_server_may_ask_for_a_pause_within_a_limit_and_the_tries_end(site):
    asked = ("7", "99999", "Wed, 21 Oct 2026 07:28:00 GMT", "-1", "1", "1")
    site.content.faults = {KUBELET: [(429, {"Retry_After": text}) for text in asked]}
    site.refuses("answered with HTTP 429")
    assert site.pauses == [7, 120, 5, 15]


@pytest.mark.parametrize("status", [403, 404])
def test_a_refusal_is_final(site, status):
    site.content.faults = {KUBELET: [(status, {})]}
    site.refuses(f"answered with HTTP {status}")
    assert site.pauses == []


def test_a_cut_download_leaves_nothing_and_the_next_run_finishes(site):
    site.content.cut = {KUBELET}
    site.refuses("was cut after")
    assert len(list((site.folder / "cache/downloads/sha256").iterdir())) == 1
    site.content.cut = set()
    assert (site.ensure() / "usr/local/bin/kubelet").read_bytes() == site.content.files[KUBELET]


def test_a_program_that_differs_from_the_lock_is_refused(site):
    site.ensure()
    site.move_to_another_workstation()
    site.content.add_program(VERSION, "arm64", "kubelet", b"other")
    site.refuses(f'kubelet of {KEY} is now .* remove "{KEY}" from monok8s.lock.json')


def test_a_moved_tag_gives_the_locked_image_or_none(site):
    listing = (site.ensure() / "images.json").read_text()
    site.republish_pause()
    site.move_to_another_workstation()
    assert (site.ensure() / "images.json").read_text() == listing
    site.move_to_another_workstation()
    del site.content.files[f"/v2/pause/manifests/{lockfile.entry(KEY)[PAUSE]}"]
    site.refuses(f"{PAUSE} of {KEY} is now")


@pytest.mark.parametrize("lost", ["engine", "cache"])
def test_one_revision_never_stands_for_two_contents(site, lost):
    first = (site.ensure() / "images.json").read_text()
    site.images.clear() if lost == "engine" else shutil.rmtree(site.folder / "cache")
    lockfile.file().unlink()
    site.republish_pause()
    site.refuses("from other files .* change image.revision")
    assert (site.ensure(revision="2") / "images.json").read_text() != first
    site.refuses("from other files")


def test_a_second_project_gets_its_own_lock(site):
    site.ensure()
    written = lockfile.file().read_text()
    lockfile.file().unlink()
    site.ensure()
    assert lockfile.file().read_text() == written


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_saved_on_windows_is_read_and_left_alone(site, encoding):
    site.ensure()
    locked, saved = lockfile.entry(KEY), codecs.encode(lockfile.file().read_text().replace("\n", "\r\n"), encoding)
    lockfile.file().write_bytes(saved)
    site.ensure(revision="2")
    assert (lockfile.entry(KEY), lockfile.file().read_bytes()) == (locked, saved)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<<<<<<< HEAD", "is damaged .* restore it"),
        ('{"format": 1, "upstream": {"a": {"kubeadm": "abc"}}}', "is damaged"),
        ('{"format": 2}', "has format 2.* update monok8s"),
    ],
)
def test_a_lock_that_cannot_be_read_is_not_replaced(site, text, words):
    lockfile.file().write_text(text)
    site.refuses(words)


def test_writers_side_by_side_lose_no_entry(site):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: lockfile.record(key, {"kubeadm": mirror.digest(b"")}), "abcdefgh"))
    assert list(json.loads(lockfile.file().read_text())["upstream"]) == list("abcdefgh")


def test_the_generated_program_runs(tmp_path):
    program = tmp_path / "program"
    program.write_bytes(elf.printing("hello\n", boards.workstation_architecture()))
    program.chmod(0o755)
    assert subprocess.check_output([program]) == b"hello\n"


def test_missing_emulation_says_how_to_get_it(monkeypatch):
    def run_program(_):
        raise CommandFailure(("docker", "start"), 1, "exec /program: exec format error")

    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(builder, "ensure", lambda: None)
    monkeypatch.setattr(builder, "run_program", run_program)
    emulation.require("amd64")
    with pytest.raises(Failure, match=re.compile("cannot run arm64.*apt-get.*dnf.*docker run", re.DOTALL)):
        emulation.require("arm64")
