import base64
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from integration.api import manifests
from integration.api.client import UPGRADES
from integration.api.manifests import V34
from monok8s.base.documents import MAX_NESTING
from monok8s.base.errors import Failure
from monok8s.base.http import MAX_DOCUMENT
from monok8s.model import names

SOURCES = ["url", "inline", "configMapRef"]


@pytest.fixture
def depot(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def offered(cluster, depot, tmp_path):
    def offer(source, text):
        if source == "url":
            (tmp_path / names.CATALOG).write_bytes(text.encode())
            return {"url": depot + names.CATALOG}
        if source == "configMapRef":
            cluster.create(manifests.manifest("v1", "ConfigMap", "releases", names.NAMESPACE, data={"any": text}))
            return {"configMapRef": "releases"}
        return {"inline": text}

    return offer


@pytest.mark.parametrize("source", SOURCES)
def test_a_catalog_as_an_editor_saves_it_leads_to_the_bundle(cluster, offered, depot, source):
    base = "" if source == "url" else depot
    saved = "\ufeff" + yaml.safe_dump(manifests.catalog(base)).replace("\n", "\r\n")
    cluster.start("cp1")
    cluster.upgrade("1.34.3", catalog=offered(source, saved), flashProfile="safe")
    cluster.finish()
    _, request = cluster["cp1"].tasks[0]
    assert (request.release, request.bundle_url, request.flash_profile) == (V34, depot + V34, "safe")
    assert set(request.keep_images) == {manifests.PROXY_IMAGE, manifests.DNS_IMAGE}


def test_a_config_map_made_from_a_utf_16_file_is_read(cluster, depot):
    saved = base64.b64encode(yaml.safe_dump(manifests.catalog(depot)).encode("utf-16")).decode()
    cluster.create(manifests.manifest("v1", "ConfigMap", "releases", names.NAMESPACE, binaryData={"any": saved}))
    cluster.start("cp1")
    cluster.upgrade("1.34.3", catalog={"configMapRef": "releases"})
    cluster.finish()
    assert cluster["cp1"].tasks[0][1].bundle_url == depot + V34


def fails_at_once(cluster, reason, message):
    with pytest.raises(Failure, match=message):
        cluster.follow()
    said = [found["status"] for found in cluster.history(UPGRADES) if "status" in found]
    assert {(status["phase"], status["reason"]) for status in said} == {("Failed", reason)}
    assert not cluster.touched()


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("limit", ["size", "nesting"])
def test_a_catalog_past_a_limit_fails_at_once(cluster, offered, source, limit):
    text, message = {
        "size": (json.dumps(manifests.catalog()).ljust(MAX_DOCUMENT + 1), "larger than (256 KiB|the 262144 bytes)"),
        "nesting": ("[" * 20_000 + "]" * 20_000, f"more than {MAX_NESTING} levels"),
    }[limit]
    cluster.start("cp1")
    cluster.upgrade(catalog=offered(source, text))
    fails_at_once(cluster, "BadCatalog", message)


def test_an_unknown_time_zone_fails_at_once(cluster):
    cluster.start("cp1")
    cluster.upgrade(window={"timeZone": "Europe/Atlantis"})
    fails_at_once(cluster, "BadSpec", "'Europe/Atlantis' is not a time zone")
