"""With the real openssl. The API, pkill and OpenRC are stood in for."""

import base64
import json
import threading
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cluster import apiserver, certificates, kubelet_recovery, renewal
from monok8s.cluster.rules.certificates import clock_behind
from monok8s.hardware import clock
from monok8s.init import periodic
from monok8s.kube import kubectl
from monok8s.model import names
from support.pki import Pair
from tools.testing import servers

pytestmark = pytest.mark.skipif(not servers.are_pinned(), reason="no OpenSSL is pinned for this processor")
W1 = "CN=system:node:w1,O=system:nodes"


@pytest.fixture
def authorities(rig, monkeypatch):
    monkeypatch.setenv("PATH", str(servers.program("openssl").parent), prepend=":")
    monkeypatch.setattr(renewal, "succeeds", lambda *command: rig.done.append(command[0]))
    monkeypatch.setattr(clock, "is_synchronised", lambda: False)
    return {name: Pair(f"CN={name}").save(paths.PKI / name) for name in certificates.AUTHORITIES}


def control_plane(authorities, left):
    signers = {
        "apiserver": "ca",
        "apiserver-etcd-client": "etcd/ca",
        "front-proxy-client": "front-proxy-ca",
        "admin.conf": "ca",
    }
    pairs = {name: Pair(f"CN={name}", authorities[ca], left) for name, ca in signers.items()}
    for name, pair in pairs.items():
        embedded = b"user:\n  client-certificate-data: %s\n  client-key-data: a2V5\n" % base64.b64encode(pair.pem)
        files.write(certificates.file_of(name), embedded if name.endswith(".conf") else pair.pem, 0o600)
    return {name: (pairs[name], authorities[ca]) for name, ca in signers.items()}


@pytest.mark.parametrize("left", [10, -400])
def test_certificates_that_are_due_keep_all_but_their_dates(rig, authorities, left):
    before = control_plane(authorities, left)
    renewal.renew(rig.machine)
    for name, (old, authority) in before.items():
        new = x509.load_pem_x509_certificate(certificates.pem_in(certificates.file_of(name)))
        new.verify_directly_issued_by(authority.certificate)
        assert (new.subject, new.public_key()) == (old.name, old.key.public_key())
        assert set(old.certificate.extensions) <= set(new.extensions)
        assert (new.not_valid_after_utc - datetime.now(UTC)).days == 364
        assert certificates.file_of(name).stat().st_mode & 0o777 == 0o600
    assert paths.ADMIN_CONF.read_text().endswith("\n  client-key-data: a2V5\n")
    assert rig.done == ["pkill"]


def test_clients_are_held_back_from_the_restarted_api_server(rig, authorities, monkeypatch):
    control_plane(authorities, 10)
    monkeypatch.setattr(renewal, "succeeds", lambda program, *_: program == "pkill")
    monkeypatch.setattr(apiserver, "hold_clients", lambda _: rig.done.append("held"))
    renewal.renew(rig.machine)
    assert rig.done == ["held"]


@pytest.mark.parametrize("left", [100, 500], ids=["fresh", "still to come"])
def test_others_are_left_alone(rig, authorities, left):
    pair, _ = control_plane(authorities, left)["apiserver"]
    renewal.renew(rig.machine)
    assert (certificates.file_of("apiserver").read_bytes(), rig.done) == (pair.pem, [])


def test_with_the_right_time_those_of_a_wrong_clock_are_renewed(rig, authorities, monkeypatch):
    control_plane(authorities, 500)
    assert "the clock is behind" in clock_behind(certificates.listed(), datetime.now(UTC))
    monkeypatch.setattr(clock, "is_synchronised", lambda: True)
    renewal.renew(rig.machine)
    assert clock_behind(certificates.listed(), datetime.now(UTC)) is None


def test_a_control_plane_signs_its_own_kubelets_key_again(rig, authorities):
    old, file = Pair(W1, authorities["ca"], -30), paths.KUBELET / "pki/kubelet-client-2020.pem"
    files.write(file, old.pem + old.key_pem, 0o600)
    paths.KUBELET_CLIENT.symlink_to(file)
    renewal.renew(rig.machine)
    assert certificates.of_kubelet().is_valid(datetime.now(UTC) + timedelta(hours=23))
    assert paths.KUBELET_CLIENT.is_symlink() and file.read_bytes().endswith(old.key_pem)


@pytest.fixture
def ask(authorities, monkeypatch):
    """A control plane, whose Node w1 has named the key of `ask.named`."""

    def get(*arguments):
        annotations = {names.KUBELET_KEY_ANNOTATION: certificates.key_digest(ask.named.pem)}
        return json.dumps({"metadata": {"annotations": annotations}}) if arguments[2] == "w1" else ""

    def ask(pem):
        return kubelet_recovery.ask("127.0.0.1", pem, server.server_port)

    ask.named = Pair(W1, authorities["ca"], -30)
    monkeypatch.setattr(kubectl, "as_admin", get)
    with kubelet_recovery.server(0, "127.0.0.1") as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield ask
        server.shutdown()


def test_a_workers_last_key_is_signed_again_for_a_day(ask):
    new = x509.load_pem_x509_certificate(ask(ask.named.pem))
    assert (new.subject, new.public_key()) == (ask.named.name, ask.named.key.public_key())
    assert (
        timedelta(days=1, minutes=4) < new.not_valid_after_utc - new.not_valid_before_utc < timedelta(days=1, minutes=6)
    )


def test_nothing_else_is(ask, authorities):
    ca, key = authorities["ca"], ask.named.key
    forged = Pair(W1, Pair("CN=ca"), key=key).pem
    refused = {
        "no Node w1 with that key": [Pair(W1, ca, -30).pem],
        "no Node w2": [Pair(W1.replace("w1", "w2"), ca, -30, key).pem],
        "not a kubelet's certificate": [
            forged,
            forged + ask.named.pem,
            Pair(W1, authorities["etcd/ca"], key=key).pem,
            Pair("CN=system:node:w1,O=system:masters", ca, -30, key).pem,
            Pair(f"{W1},O=system:masters", ca, -30, key).pem,
            ca.pem,
            b"",
        ],
    }
    for cause, requests in refused.items():
        for request in requests:
            with pytest.raises(Failure, match=cause):
                ask(request)


def test_a_chore_that_fails_says_so_until_it_has_succeeded(rig):
    outcomes, cue = [KeyError("a bug"), None], [None]

    def do():
        if outcome := outcomes.pop(0):
            raise outcome

    chore = periodic.Task("test", 3600, do, lambda: cue[0])
    chore.turn()
    assert len(outcomes) == 2
    cue[0] = 1
    chore.turn()
    chore.turn()
    assert (len(outcomes), (paths.TASK_FAULTS / "test").read_text()) == (1, "KeyError('a bug')")
    cue[0] = 2
    chore.turn()
    assert (outcomes, list(paths.TASK_FAULTS.iterdir())) == ([], [])
