"""Runs `monok8s` in a scratch folder that has no stack, and none of the developer's own settings."""

import os
import sys

import pytest

from monok8s.base import documents
from monok8s_pulumi.build import aptproxy
from monok8s_pulumi.cli.main import main
from monok8s_pulumi.standalone import buildenv, clusterconfig
from unit.workstation.fakes import KEYS

TOKEN, HASH = "abcdef.0123456789abcdef", "sha256:" + "a" * 64
JOIN = f"MKS_API_SERVER_ENDPOINT=127.0.0.9:6443\nMKS_BOOTSTRAP_TOKEN={TOKEN}\nMKS_DISCOVERY_TOKEN_CA_CERT_HASH={HASH}\n"


def runner(folder, monkeypatch):
    """The runner returns the failure's message, or 0."""
    for name in list(os.environ):
        if name.startswith("MKS_") or name in (*buildenv.KEYS, "DEBUG", "CLUSTER_ENV_WORK", "MONOK8S_KEYS"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(aptproxy, "_chosen", "")
    monkeypatch.setenv("MONOK8S_CACHE", str(folder / "cache"))
    monkeypatch.setattr(clusterconfig, "WORK", folder / "cluster.env.work")
    monkeypatch.setattr(buildenv, "FILES", (buildenv.FILES[0], folder / "build.env.work"))
    (folder / "keys.json").write_bytes(documents.encode(KEYS))

    def run(line, **variables):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ending:
            patch.setattr(sys, "argv", ["monok8s", *line.split()])
            for name, value in variables.items():
                patch.setenv(name, value)
            main()
        return ending.value.code

    return run
