"""Translates the selected Docker context into variables, since Pulumi's `docker` plugin does not support contexts."""

import json
import os
from pathlib import Path

from tools import process


def _chosen() -> str:
    if name := os.environ.get("DOCKER_CONTEXT"):
        return name
    settings = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    try:
        return str(json.loads(settings.read_text()).get("currentContext") or "default")
    except (OSError, ValueError, AttributeError):
        return "default"


def variables() -> dict[str, str]:
    """The selected context's variables. Empty for the default one, and for a missing one, which `engine` reports."""
    if (name := _chosen()) == "default":
        return {}
    try:
        (context,) = json.loads(process.ask(["docker", "context", "inspect", "--", name]) or "")
        endpoint = context["Endpoints"]["docker"]
        found = {"DOCKER_HOST": endpoint["Host"]}
        if (context.get("TLSMaterial") or {}).get("docker"):
            found["DOCKER_CERT_PATH"] = str(Path(context["Storage"]["TLSPath"], "docker"))
            found["DOCKER_TLS" if endpoint.get("SkipTLSVerify") else "DOCKER_TLS_VERIFY"] = "1"
    except (ValueError, KeyError, TypeError):
        return {}
    return found
