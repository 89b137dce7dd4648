"""`image.aptProxy`, against a proxy on loopback that notes each request and passes none on."""

import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from monok8s.base.errors import Failure
from monok8s.model.versions import Version
from monok8s_pulumi.build import aptproxy, builder, bundles, docker, kernel, recipe
from monok8s_pulumi.build.debian import resolving
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.workstation import boards, sources

pytestmark = pytest.mark.full


class _Refusing(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_error(403)


@pytest.fixture
def proxy(monkeypatch):
    builder.ensure()
    with ThreadingHTTPServer(("127.0.0.1", 0), _Refusing) as server:
        server.asked, server.setting = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(aptproxy, "_chosen", "")
        yield server
        server.shutdown()


def assert_goes_through(proxy, build):
    aptproxy.use(proxy.setting)
    with pytest.raises(Failure):
        build()
    assert any(url.startswith("http://") and url.endswith("/trixie/InRelease") for url in proxy.asked)


def test_a_stage_that_is_cached_stays_cached(proxy):
    usual = recipe.Recipe.of(Version(1, 34, 3), ImageConfig()).root("lab")._replace(target="system")
    direct, proxied = (usual._replace(tag=f"monok8s.invalid/system:{uuid.uuid4().hex}") for _ in range(2))
    bundles.ensure_image(direct)
    aptproxy.use(proxy.setting)
    bundles.ensure_image(proxied)
    assert docker.inspect("image", proxied.tag)["Id"] == docker.inspect("image", direct.tag)["Id"]
    docker.call("rmi", direct.tag, proxied.tag)
    assert proxy.asked == []


def test_pinning_asks_it(proxy):
    assert_goes_through(proxy, lambda: list(resolving.current([resolving.LINUX], {})))


def test_the_kernels_build_asks_it(proxy):
    kernel.ensure_inputs(folder := boards.find("qemu"))
    arguments = [f"--build-arg={name}={value}" for name, value in recipe.kernel_of(folder).arguments.items()]
    options = ("--no-cache", "--target=tools", "--network=host", f"--file={sources.ROOT / kernel.DOCKERFILE}")
    assert_goes_through(proxy, lambda: docker.build(*options, *arguments, sources.ROOT))


def test_the_builders_bootstrap_asks_it(proxy, monkeypatch):
    if not docker.inspect("image", builder._BOOTSTRAPPED):
        pytest.skip("this workstation pulls Debian's image")
    monkeypatch.setattr(builder, "_BOOTSTRAPPED", "monok8s.invalid/debian:never-made")
    assert_goes_through(proxy, builder._debian)
