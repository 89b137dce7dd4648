import sys
from types import SimpleNamespace

import pytest

from monok8s.kube.api import Api
from monok8s.model.resources import Progress, ProgressSpec, SourceRef
from monok8s_pulumi.cli.main import main
from monok8s_pulumi.operations.stack import Stack


@pytest.fixture
def nonces():
    return {}


@pytest.fixture
def retry(monkeypatch, nonces):
    def run(*names, halted=("w1", "w2")):
        specs = [ProgressSpec(node_name=n, step="Halt" if n in halted else "Boot") for n in ("cp1", "w1", "w2")]
        guests = SourceRef(name="monok8s-0123456789abcdef")
        specs.append(ProgressSpec(node_name="another-stacks", step="Halt", source_ref=guests))
        progress = {spec.node_name: Progress(spec=spec) for spec in specs}
        api = SimpleNamespace(all_progress=lambda: progress, set_retry_nonce=nonces.__setitem__)
        monkeypatch.setattr(Stack, "kubeconfig", "")
        monkeypatch.setattr(Stack, "results", lambda *_: [])
        monkeypatch.setattr(Api, "of_kubeconfig", lambda _: api)
        monkeypatch.setattr(sys, "argv", ["monok8s", "retry", *names])
        monkeypatch.delenv("DEBUG", raising=False)
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code

    return run


def test_without_a_name_every_halted_node_tries_again(retry, nonces):
    assert (retry(), list(nonces)) == (0, ["w1", "w2"])


def test_a_name_retries_that_node_alone_with_a_new_nonce_each_time(retry, nonces):
    retry("w2")
    first = dict(nonces)
    retry("w2")
    assert list(nonces) == ["w2"] and nonces != first


@pytest.mark.parametrize(
    ("names", "halted", "message"),
    [
        (("w1", "cp1"), ("w1",), "cp1 has not failed its upgrade; name w1"),
        (("w9",), ("w1", "w2"), "w9 has not failed its upgrade; name w1 or w2"),
        ((), (), "no node has failed its upgrade"),
    ],
)
def test_a_node_that_has_not_failed_is_refused_and_none_is_retried(retry, nonces, names, halted, message):
    assert message in retry(*names, halted=halted)
    assert nonces == {}
