"""A mirror never answers from a copy that it has cause to doubt."""

import threading

import pytest

from integration.api import manifests, waiting
from integration.api.client import NODES
from integration.api.manifests import V33
from integration.api.relay import Relay
from integration.api.simulated import node
from monok8s.kube import api as client
from monok8s.kube import informer
from monok8s.kube.api import Api, ApiUnavailable
from monok8s.model.nodes import Node


class Watched:
    def __init__(self, cluster):
        self.cluster, self.changed, self.relay = cluster, threading.Event(), Relay(cluster.servers.url)
        cluster.admin.create(node("w1", 1, V33))
        config = cluster.servers.kubeconfig(cluster.token(manifests.CONTROLLER, None))
        api = Api.of_kubeconfig(config.replace(cluster.servers.url, self.relay.url))
        self.mirror = informer.Informer(api, client.NODES, Node.of, self.changed)

    def label(self, value):
        return self.cluster.admin.patch(f"{NODES}/w1", {"metadata": {"labels": {"rack": value}}})

    def rack(self):
        return self.mirror.read()["w1"].labels.get("rack")

    def asked(self, verb):
        return sum((r.verb, r.resource) == (verb, "nodes") for r in self.cluster.requests())

    def await_news(self):
        assert self.changed.wait(waiting.LIMIT)
        self.changed.clear()


@pytest.fixture
def watched(cluster):
    watched = Watched(cluster)
    yield watched
    watched.mirror.drop()
    watched.relay.close()


def test_it_lists_once_shows_each_write_and_wakes_only_for_what_counts(watched, admin, monkeypatch):
    monkeypatch.setattr(informer, "_LAG_LIMIT", waiting.LIMIT)
    assert watched.rack() is None
    for value in map(str, range(20)):
        watched.mirror.wrote(watched.label(value))
        assert watched.rack() == value
    watched.await_news()
    before = watched.mirror.read()
    watched.mirror.wrote(admin.patch(f"{NODES}/w1", {"metadata": {"annotations": {"unread": "1"}}}))
    assert watched.mirror.read() is before and not watched.changed.is_set()
    admin.delete(f"{NODES}/w1")
    watched.await_news()
    assert (watched.mirror.read(), watched.asked("list")) == ({}, 1)


def test_a_list_of_several_pages_is_whole(watched, admin, monkeypatch):
    monkeypatch.setattr(client, "_PAGE", 2)
    for number in range(2, 6):
        admin.create(node(f"w{number}", number, V33))
    assert sorted(watched.mirror.read()) == ["w1", "w2", "w3", "w4", "w5"]


def test_a_silent_watch_is_not_believed_after_a_write(watched, monkeypatch):
    monkeypatch.setattr(informer, "_LAG_LIMIT", 0.1)
    watched.rack()
    watched.relay.silence()
    watched.mirror.wrote(watched.label("2"))
    assert watched.rack() == "2"


def test_a_silent_watch_is_given_up(watched, monkeypatch):
    monkeypatch.setattr(informer, "_SILENCE", 1)
    watched.rack()
    watched.relay.silence()
    watched.label("2")
    watched.await_news()
    assert watched.rack() == "2"


def test_a_watch_with_no_bookmarks_is_renewed_without_a_list(watched, monkeypatch):
    monkeypatch.setattr(informer, "_SILENCE", 0.2)
    watched.rack()
    waiting.until(lambda: watched.asked("watch") > 4)
    watched.label("2")
    watched.await_news()
    assert (watched.rack(), watched.asked("list")) == ("2", 1)


def test_a_watch_is_renewed_without_a_list_until_its_version_is_gone(watched, servers, admin, monkeypatch):
    monkeypatch.setattr(informer, "_WATCH_SECONDS", (1, 1))
    watched.rack()
    # The log has a line for the start and one for the end.
    waiting.until(lambda: watched.asked("watch") > 2)
    watched.label("2")
    watched.await_news()
    assert (watched.rack(), watched.asked("list")) == ("2", 1)

    for name in ("first", "second"):
        watched.cluster.create(manifests.manifest("v1", "ConfigMap", name, "default"))
    servers.compact(admin.revision())
    watched.await_news()
    watched.label("3")
    assert (watched.rack(), watched.asked("list")) == ("3", 2)


def test_while_the_api_is_away_there_is_no_answer(watched):
    watched.rack()
    watched.relay.close()
    watched.await_news()
    with pytest.raises(ApiUnavailable):
        watched.rack()
