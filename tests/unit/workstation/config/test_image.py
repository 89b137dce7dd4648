import json
import os

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from monok8s_pulumi.config import ConfigError, parse_config
from monok8s_pulumi.config.checks import overlay

STACK = {"version": "1.33.4", "devices": json.dumps({"cp1": {"role": "control-plane", "board": "lab"}})}
KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
PEM = KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
OPENSSH = KEY.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())


def parsed(**image):
    return parse_config(STACK | {"image": json.dumps(image)}).image


def mistakes(**image):
    with pytest.raises(ConfigError) as caught:
        parsed(**image)
    return [str(mistake) for mistake in caught.value.mistakes]


@pytest.fixture
def put(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def put(name, content=b"text", mode=0o644):
        file = tmp_path / "files" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        file.chmod(mode)
        return file

    return put


@pytest.mark.parametrize(
    ("key", "written", "clean"),
    [
        ("packages", "Curl", "curl"),
        ("packages", "g++ = 4:14.2.0-1", "g++=4:14.2.0-1"),
        ("preload", "app:1", "docker.io/library/app:1"),
        ("preload", "index.docker.io/app:1", "docker.io/library/app:1"),
        ("preload", "team/app:V1", "docker.io/team/app:V1"),
        ("preload", "localhost/app:1", "localhost/app:1"),
        ("preload", "Box:5000/app:1", "box:5000/app:1"),
    ],
)
def test_names_are_spelt_as_apt_and_containerd_spell_them(key, written, clean):
    assert getattr(parsed(**{key: written}), key) == (clean,)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        *[("packages", text, "not a Debian package") for text in ("a b", "curl;id", "$(id)", "-oX", "runc-", "vim=")],
        ("packages", "systemd", "brings systemctl"),
        ("packages", ["curl", "curl=8"], "also listed as curl"),
        *[("preload", text, "other than latest") for text in ("app", "app:latest", "box:5000/app")],
        *[("preload", text, "not an image's name") for text in ("App:1", "-x:1", "https://example.com/a:1", "a:1 b:1")],
        ("preload", "app@sha256:" + "0" * 64, "has a digest"),
        ("preload", "localhost/monok8s/node-control:local", "the cluster's own"),
        ("preload", "example.k8s.io/pause:3.10", "the cluster's own"),
        ("overlay", "no/such/folder", "does not exist"),
        ("overlay", "~no-such-user/files", "does not exist"),
        ("overlay", __file__, "is not a directory"),
    ],
)
def test_a_bad_value_is_refused(key, value, words):
    (mistake,) = mistakes(**{key: value})
    assert mistake.startswith(f"image.{key}")
    assert words in mistake


def test_an_overlays_path_stays_as_it_was_written(put, tmp_path, monkeypatch):
    put("etc/motd")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert [parsed(overlay=path).overlay for path in ("files", "~/files")] == ["files", "~/files"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("var/lib/a", b"", '"var" is hidden'),
        ("opt/local-path-provisioner/a", b"", '"opt/local-path-provisioner" is hidden'),
        ("etc/kubernetes/manifests/a.yaml", b"", '"etc/kubernetes" is hidden'),
        ("etc/hosts", b"", "written at each boot"),
        ("lib/monok8s/release.json", b"", "monok8s's own"),
        ("usr/lib/monok8s/images/a.tar", b"", "monok8s's own"),
        ("sbin", b"", "would replace a directory"),
        ("usr/lib", b"", "would replace a directory"),
        ("etc/.key", OPENSSH, "private key"),
        ("etc/key.pem", PEM.replace(b"\n", b"\r\n"), "private key"),
        ("etc/key.json", json.dumps({"key": PEM.decode()}).encode(), "private key"),
        ("sbin/init", b"#!/bin/sh\n", "chmod +x"),
        ("etc/script", "#!/bin/sh\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_an_overlay_may_not_hold(put, name, content, words):
    put(name, content)
    (mistake,) = mistakes(overlay="files")
    assert mistake.startswith("image.overlay: ")
    assert words in mistake


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("etc/sysctl.d/90-x", b"vm.swappiness = 1", "does not end in .conf"),
        ("lib/sysctl.d/90-x.conf", b"# a\nvm.swappiness 1", "line 2 is not NAME = VALUE"),
        ("etc/sysctl.d/90-x.conf", b"net/../../sysrq-trigger = 1", "line 1 is not NAME = VALUE"),
        ("etc/sysctl.conf", b"vm.overcommit_memory=2", "vm.overcommit_memory is always 1"),
        ("etc/modules-load.d/x.conf", b"nfs vers=4", "line 1 is not one module's name"),
        ("etc/modules-load.d/nfs", b"nfs", "does not end in .conf"),
        ("usr/local/share/ca-certificates/x.pem", b"", "does not end in .crt"),
        ("usr/local/share/ca-certificates/site/x.crt", b"0\x82\x01", "no certificate in PEM form"),
    ],
)
def test_a_file_that_a_boot_would_ignore_is_refused(put, name, content, words):
    put("etc/sysctl.d/README", b"Ours.")
    put("etc/sysctl.d/10-fine.conf", b"\xef\xbb\xbfnet.ipv4.ip_forward = 1\r\n; a\r\n-net.ipv4.conf.*.rp_filter=2")
    put(name, content)
    (mistake,) = mistakes(overlay="files")
    assert name in mistake and words in mistake


def test_all_of_an_overlays_mistakes_come_at_once(put):
    os.mkfifo(put("sbin/a", b"one").with_name("pipe"))
    put("usr/sbin/a", b"two")
    found = mistakes(overlay="files")
    assert sorted(("twice" in mistake, "pipe or device" in mistake) for mistake in found) == [(0, 1), (1, 0)]


def test_names_that_only_look_refused_and_talk_of_keys_are_fine(put):
    put("various/etc/cni-notes", b"grep -- '-----BEGIN PRIVATE KEY-----' *\n")
    assert overlay.read("files")[-1].path == "various/etc/cni-notes"


def test_a_large_overlay_is_refused(put, monkeypatch):
    os.truncate(put("big"), 1 << 40)
    assert "more than 256 MiB" in mistakes(overlay="files")[0]
    monkeypatch.setattr(overlay, "MAX_ENTRIES", 2)
    put("big")
    put("a/b")
    assert "more than 2 files" in mistakes(overlay="files")[0]


@pytest.mark.parametrize(
    ("saved", "shipped"),
    [
        (b"#!/bin/sh\r\necho\r\n", b"#!/bin/sh\necho\n"),
        (b"\xef\xbb\xbf#!/bin/sh\r\necho\r\n", b"#!/bin/sh\necho\n"),
        (b"#!/bin/sh\nexit\n\0\r\n", b"#!/bin/sh\nexit\n\0\r\n"),
        (b"\xef\xbb\xbfdata\r\n", b"\xef\xbb\xbfdata\r\n"),
    ],
)
def test_scripts_are_made_runnable_and_data_is_left_alone(put, saved, shipped):
    put("a", saved, 0o700)
    assert overlay.read("files") == [overlay.Entry("a", "program", shipped)]


@pytest.mark.parametrize(
    ("key", "written", "clean"),
    [
        ("aptProxy", " Cache.example.com:3142/ ", "cache.example.com:3142"),
        ("repository", "Example.com:5000/team/", "example.com:5000/team"),
        ("repository", "example.com", "example.com"),
        ("repository", "team", "docker.io/team"),
        ("flavor", "Alpine", "alpine"),
    ],
)
def test_places_get_one_spelling(key, written, clean):
    assert getattr(parsed(**{key: written}), key.replace("P", "_p")) == clean


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("aptProxy", "http://example.com:3142/", "has a scheme; write host:port alone, as in example.com:3142"),
        *[("aptProxy", text, "with a port") for text in ("example.com", "a:0", "a:99999", "a b:1", "a:1/x", "$(id):1")],
        ("aptProxy", "me:hunter2@example.com:1", "has credentials"),
        ("repository", "https://example.com/team", "has a scheme"),
        ("repository", "example.com/team:1", "has a tag"),
        ("repository", "me:hunter2@example.com", "docker login"),
        *[
            ("repository", text, "not a place")
            for text in ("example.com/Team", "-x", "docker.io", "a.b:x/c", "a" * 300)
        ],
    ],
)
def test_a_bad_place_is_refused(key, value, words):
    (mistake,) = mistakes(**{key: value})
    assert mistake.startswith(f"image.{key}")
    assert words in mistake
    assert "hunter2" not in mistake


@pytest.mark.parametrize(
    ("flavor", "other", "package"), [("alpine", "debian", "tmux=3.5_p1-r0"), ("debian", "alpine", "g++=4:14.2.0-1")]
)
def test_a_package_is_spelt_as_its_flavor_spells_it(flavor, other, package):
    assert parsed(flavor=flavor, packages=[package]).packages == (package,)
    (mistake,) = mistakes(flavor=other, packages=[package])
    assert f"not a package of the flavor {other}" in mistake
