"""The set-up of a stack that names a `bundle`."""

import os

import pytest

from tools.pulumi import plugins

STACK = "config:\r\n  monok8s:bundle: a-file\r\n  monok8s:devices:\r\n    cp1: {{role: control-plane, board: {}}}\r\n"


@pytest.mark.parametrize(("board", "needs_engine"), [("mono-gateway", False), ("lab", True)])
def test_no_download_is_tried_again_and_only_a_lab_needs_docker(checkout, board, needs_engine):
    checkout.program("pulumi", 'echo pulumi "$@" >> "$HOME/calls"; echo v3.125.0')
    checkout.shell("tools setup")
    os.utime(checkout.cache / "plugins/download-failed", (0, plugins.RETRY_SECONDS))
    (checkout.root / "Pulumi.far.yaml").write_bytes(STACK.format(board).encode("utf-16"))
    (checkout.home / "calls").write_text("")
    checkout.shell("tools setup far")
    calls = (checkout.home / "calls").read_text()
    assert "plugin install" not in calls
    assert ("docker" in calls) == needs_engine
    checkout.shell("tools setup")
    assert "plugin install" in (checkout.home / "calls").read_text()
