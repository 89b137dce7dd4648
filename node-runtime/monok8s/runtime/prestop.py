"""Runs a container's preStop hook, which the kubelet has noted on the container."""

import json
import time
from typing import Any

from monok8s.base import http
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.runtime.rules.containers import Container
from monok8s.runtime.runtimes import Runtime


def _pod_address(container: Container) -> str:
    listing = ("ip", "-json", "-4", "address", "show", "scope", "global")
    links = json.loads(run("nsenter", f"--target={container.pid}", "--net", *listing, timeout=5))
    addresses = (found["local"] for link in links for found in link.get("addr_info", ()) if "local" in found)
    if not (address := next(addresses, None)):
        raise Failure("its pod has no address")
    return str(address)


def _get(container: Container, request: dict[str, Any], seconds: float) -> None:
    ports = json.loads(container.annotations.get("io.kubernetes.container.ports", "[]"))
    port = int({each.get("name"): each["containerPort"] for each in ports}.get(request["port"], request["port"]))
    host = request.get("host") or _pod_address(container)
    # The kubelet checks no certificate either.
    tls = http.unverified() if request.get("scheme") == "HTTPS" else None
    headers = {header["name"]: header["value"] for header in request.get("httpHeaders") or ()}
    http.ask(host, port, "/" + request.get("path", "").removeprefix("/"), timeout=seconds, tls=tls, headers=headers)


def run_hook(runtime: Runtime, container: Container, seconds: float) -> None:
    match json.loads(container.annotations.get("io.kubernetes.container.preStopHandler", "{}")):
        case {"exec": {"command": command}}:
            runtime.execute(container, command, seconds)
        case {"httpGet": request}:
            _get(container, request, seconds)
        case {"sleep": {"seconds": asked}}:
            time.sleep(min(asked, seconds))
