"""Runs the suite on a stack's lab, which is up: python -m tools.conformance STACK [GINKGO_OPTION...]"""

import logging
import subprocess
import sys
import tempfile
from functools import cache as remembered
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.model.flavor import Flavor
from monok8s_pulumi.config.checks import origin
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation import cache
from tools.conformance import images
from tools.conformance.builds import Builds
from tools.console import say

# Ginkgo runs the Serial tests afterwards, one at a time. Most of the others only wait.
_GINKGO = ("--label-filter=Conformance", "--procs=8", "--timeout=6h", "--silence-skips", "--fail-on-empty")
# It expects the image kitten to say in /etc/os-release that it is Alpine, which the stand-in is not.
_NEEDS_REAL_KITTEN = "should succeed with pod and pull policy of Always"


def conform(stack: Stack, options: list[str], scratch: Path) -> int:
    nodes = [stack.client(name) for name in stack.devices]
    release = nodes[0].release()
    if release.flavor is not Flavor.DEBIAN:
        raise Failure("the suite's images are loaded into containerd; use a stack with no image.flavor")
    if len(nodes) < 2 or not origin.is_compiled(release.version):
        raise Failure("the suite needs two nodes on Kubernetes 1.35 or later; set `devices` and `version` so")
    builds = Builds(release.version)
    suite = builds.suite(scratch)
    names = images.needed(run(suite / "e2e.test", "--list-images").split())
    chosen = images.choose(names, release.images, images.pulled, remembered(builds.image))
    images.load(chosen, release.images, nodes)

    results = cache.directory() / "conformance" / release.id
    results.mkdir(parents=True, exist_ok=True)
    to_suite = (f"--kubeconfig={cache.kubeconfig(stack.name)}", f"--kubectl-path={suite / 'kubectl'}")
    report = (f"--output-dir={results}", "--junit-report=junit.xml")
    skipped = {_NEEDS_REAL_KITTEN for name, source in chosen.items() if "/kitten:" in name and source != name}
    ginkgo = (*_GINKGO, *report, *(f"--skip={test}" for test in skipped), *options)
    status = subprocess.call([suite / "ginkgo", *ginkgo, suite / "e2e.test", "--", *to_suite])
    for test in skipped:
        say(f"skipped   {test}: it needs the real image kitten")
    for name, source in chosen.items():
        say(f"{'real    ' if source == name else 'stand-in'}  {name}")
    say(f"Kubernetes {release.version} {'FAILED' if status else 'passed'}. The report is {results / 'junit.xml'}")
    return status


def main() -> int:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    name, *options = sys.argv[1:]
    try:
        with tempfile.TemporaryDirectory(dir=cache.directory()) as scratch:
            return conform(Stack(name), options, Path(scratch))
    except Failure as failure:
        say(f"error: {failure}")
        return 1


if __name__ == "__main__":
    sys.exit(main())
