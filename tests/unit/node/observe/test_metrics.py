"""The exporter on loopback, read with Prometheus's own parser."""

import http.client
import logging
import re
import socket
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from integration.api.waiting import until
from monok8s.base.errors import Failure
from monok8s.model.slot import Slot
from monok8s.observe import exporter, scrape
from monok8s.observe.rules import metrics
from monok8s.observe.rules.metrics import Sample
from monok8s.upgrade.rules.reporting import Host
from support import reports

HOST = SimpleNamespace(read=lambda: Host(release="v1.34.3+11111111", slot=Slot.B))


def text_of(samples):
    return generate_latest(scrape.Collector(lambda: samples)).decode()


def parsed(text):
    families = text_string_to_metric_families(text)
    return {(s.name.removeprefix("monok8s_"), *s.labels.values()): s.value for f in families for s in f.samples}


def get(port, path="/metrics"):
    with suppress(ConnectionError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
    return None


def refuse():
    raise Failure("no")


def test_a_label_may_hold_anything():
    odd = 'a "b" \\n\n{c}'
    assert parsed(text_of([Sample("temperature_celsius", 1.5, {"sensor": odd})])) == {("temperature_celsius", odd): 1.5}


def test_a_total_is_a_counter_and_a_series_is_there_once():
    text = text_of([Sample("turns_total", 1), Sample("node_bootstrapped", False), Sample("node_bootstrapped", True)])
    assert [line for line in text.splitlines() if not line.startswith("# HELP")] == [
        "# TYPE monok8s_turns_total counter",
        "monok8s_turns_total 1.0",
        "# TYPE monok8s_node_bootstrapped gauge",
        "monok8s_node_bootstrapped 1.0",
    ]


def test_the_host_is_asked_once_for_many_scrapes():
    asked = []
    source = exporter.HostMetrics("cp1", HOST, lambda: asked.append(1) or reports.of_control_plane())
    assert asked == []
    found = until(lambda: (seen := parsed(text_of(source.samples())))["host_readable", "report"] and seen)
    assert found == parsed(text_of(source.samples())) and asked == [1]
    assert found["node_info", "cp1", "v1.34.3+11111111", "B"] == found["etcd_member_healthy", "cp1"] == 1
    assert (found["emmc_life_used_ratio",], found["backup_interval_seconds",]) == (0.1, 86400)
    assert found["certificate_expiry_timestamp_seconds", "false", "apiserver"] == reports.days(300).timestamp()


def test_a_host_that_says_nothing_is_a_metric():
    source = exporter.HostMetrics("cp1", SimpleNamespace(read=refuse), refuse)
    assert parsed(text_of(source.samples())) == {("host_readable", "state"): 0, ("host_readable", "report"): 0}


def test_it_waits_for_a_port_that_is_taken_and_outlasts_bad_clients(monkeypatch, caplog):
    monkeypatch.setattr(exporter, "_BIND_EVERY", 0.02)
    monkeypatch.setattr(scrape._Handler, "timeout", 0.2)
    turns = exporter.Turns(refuse)
    with pytest.raises(Failure):
        turns.turn()
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        exporter.serve(f"127.0.0.1:{port}", turns.samples)
        until(lambda: "Address already in use" in caplog.text)
    assert until(lambda: get(port, "/"))[0] == 404
    with socket.create_connection(("127.0.0.1", port)), socket.create_connection(("127.0.0.1", port)) as junk:
        junk.sendall(b"\xff\0junk\r\n\r\n")
        found = parsed(until(lambda: get(port))[1])
    assert found == {("turns_total",): 1, ("turn_failures_total",): 1, ("last_success_timestamp_seconds",): 0}
    assert len([record for record in caplog.records if record.levelno == logging.WARNING]) == 1


@pytest.mark.parametrize("address", ["7490", ":0", ":70000", "here:1", " OFF "])
def test_a_wrong_address_stops_nothing(address, caplog, monkeypatch):
    monkeypatch.delattr(exporter, "_run")
    exporter.serve(address)
    assert ("write it as in" in caplog.text) == (address != " OFF ")


def test_the_page_lists_every_metric():
    page = (Path(__file__).resolve().parents[4] / "docs/reference/monitoring.md").read_text()
    rows = page.partition("| From | Metric |")[2].partition("\n\n")[0].splitlines()[2:]
    assert {name for row in rows for name in re.findall("`(.*?)`", row.split("|")[2])} == metrics.MEANINGS.keys()
